"""Inputs made from a signature, the same every time."""

from collections.abc import Mapping

import numpy as np

from boardrun.tensors.arrays import Array, check_size, numpy_dtype
from boardrun_proto import dtypes
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError
from boardrun_proto.signature import SCALAR, Signature, check_callable, describe_input
from boardrun_proto.text import brief


def seeded_inputs(signature: Signature, dims: Mapping[str, int], max_bytes: int) -> list[Array]:
    types = input_types(signature, dims)
    check_size(f"the inputs of {signature.name}", sum(type_.byte_size for type_ in types), max_bytes)
    random = np.random.default_rng(0)
    arrays = []
    for argument, type_ in zip(signature.inputs, types, strict=True):
        if type_.dtype == "uint8" or (argument.quantization and type_.dtype == "int8"):  # pixels, or quantized values
            values: Array = random.integers(0, 256, type_.shape, np.uint8)
        elif dtypes.BY_NAME[type_.dtype].is_integer or type_.dtype == "bool":
            # An integer may be an index, a mask or a count. 0 and 1 suit the first two, and 1 the last.
            values = random.integers(1 if argument.kind == SCALAR else 0, 2, type_.shape, np.int8)
        else:
            values = random.random(type_.shape, np.float32)
        arrays.append(np.asarray(values).astype(numpy_dtype(type_.dtype)))
    return arrays


def dynamic_dimensions(signature: Signature) -> dict[str, tuple[int, int]]:
    """The input and the axis at which each name first stands."""
    found: dict[str, tuple[int, int]] = {}
    for index, shape in enumerate(_named_shapes(signature)):
        for axis, size in enumerate(shape):
            if isinstance(size, str):
                found.setdefault(size, (index, axis))
    return found


def _named_shapes(signature: Signature) -> list[list[int | str]]:
    """A dimension with no name of its own goes by its input's name and its axis, as in "image.0"."""
    check_callable(signature)
    shapes = []
    for index, argument in enumerate(signature.inputs):
        if argument.shape is None or argument.dtype is None:
            raise InputError(
                f"{describe_input(signature, index)}: cannot make one, since the module does not declare its type; "
                "give inputs, or a signature file"
            )
        shapes.append([f"{argument.name}.{axis}" if size is None else size for axis, size in enumerate(argument.shape)])
    return shapes


def input_types(signature: Signature, dims: Mapping[str, int]) -> list[TensorType]:
    shapes, wanted = _named_shapes(signature), list(dynamic_dimensions(signature))
    if not isinstance(dims, Mapping) or not all(isinstance(size, int | np.integer) for size in dims.values()):
        raise InputError(f"dims: expected a whole number for each name, got {brief(dims)}")
    if set(dims) != set(wanted):
        names = ", ".join(wanted) or "it has none"
        raise InputError(
            f"dims: expected a size for each dynamic dimension of {signature.name} ({names}), "
            f"got {', '.join(map(str, dims)) or 'none'}; give dims={{NAME: SIZE}} or --dims NAME=SIZE, or give inputs"
        )
    return [
        TensorType(str(argument.dtype), tuple(int(dims[size]) if isinstance(size, str) else size for size in shape))
        for argument, shape in zip(signature.inputs, shapes, strict=True)
    ]
