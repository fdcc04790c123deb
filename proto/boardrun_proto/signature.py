"""What a function takes and returns, and the check of actual inputs against it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from boardrun_proto import dtypes
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError, ModelError

TENSOR, SCALAR = "tensor", "scalar"
# A size, a name shared by the dimensions that must agree, or None for any size.
Dimension = int | str | None


@dataclass(frozen=True)
class Quantization:
    """real value = scale * (stored value - zero_point)"""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Argument:
    """An input or output. `shape` and `dtype` are None where the module does not say."""

    name: str
    shape: tuple[Dimension, ...] | None = None
    dtype: str | None = None
    quantization: Quantization | None = None
    kind: str = TENSOR  # or SCALAR, or the IREE type of a value that cannot be passed

    def __str__(self) -> str:
        if self.kind != TENSOR:
            return f"{self.dtype} scalar" if self.kind == SCALAR else self.kind
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.dtype or '?'}[{', '.join(sizes)}]"

    def admits_shape(self, shape: Sequence[Dimension]) -> bool:
        """Whether the rank and every size that both sides state are equal."""
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(
                ours == theirs or not isinstance(ours, int) or not isinstance(theirs, int)
                for ours, theirs in zip(self.shape, shape, strict=True)
            )
        )


@dataclass(frozen=True)
class Signature:
    """The inputs and outputs of one function of a model."""

    name: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]

    def __str__(self) -> str:
        return f"{self.name}({_listing(self.inputs)}) -> ({_listing(self.outputs)})"


def _listing(arguments: Sequence[Argument]) -> str:
    return ", ".join(f"{argument.name}: {argument}" for argument in arguments)


def describe_input(signature: Signature, index: int) -> str:
    return f'input {index} ("{signature.inputs[index].name}") of {signature.name}'


def check_input_count(signature: Signature, count: int) -> None:
    if count != len(signature.inputs):
        expected = f"{len(signature.inputs)} input{'' if len(signature.inputs) == 1 else 's'}"
        raise InputError(f"{signature.name}: expected {expected} ({_listing(signature.inputs)}), got {count}")


def check_inputs(signature: Signature, given: Sequence[TensorType]) -> None:
    check_input_count(signature, len(given))
    named_sizes: dict[str, int] = {}
    for index, found in enumerate(given):
        check_input(signature, index, found, named_sizes)


def check_input(signature: Signature, index: int, found: TensorType, named_sizes: dict[str, int]) -> None:
    """Checks one input, and adds the sizes of its named dimensions to `named_sizes`."""
    if not 0 <= index < len(signature.inputs):
        raise InputError(f"{signature.name} has no input {index}; it takes ({_listing(signature.inputs)})")
    expected = signature.inputs[index]
    condition = hint = ""
    if expected.dtype not in (None, found.dtype):
        hint = "; convert it yourself, since nothing is cast"
        if dtypes.same_storage(str(expected.dtype), found.dtype):
            hint += f", or declare it {found.dtype} in a signature file"
    elif expected.admits_shape(found.shape):
        for name, size in zip(expected.shape or (), found.shape, strict=False):
            if isinstance(name, str) and named_sizes.setdefault(name, size) != size:
                condition = f" with {name} = {named_sizes[name]}"
                break
        else:
            return
    raise InputError(f"{describe_input(signature, index)}: expected {expected}{condition}, got {found}{hint}")


def check_callable(signature: Signature) -> None:
    for argument in (*signature.inputs, *signature.outputs):
        if argument.kind not in (TENSOR, SCALAR):
            raise ModelError(
                f'{signature.name} passes "{argument.name}" as {argument.kind}; '
                "only tensors and scalars can cross to the host"
            )


def refine(declared: Signature, described: Signature) -> Signature:
    """Adds a description (names, signedness, linked dimensions) to what the module declares."""

    def merged(role: str, ours: Sequence[Argument], theirs: Sequence[Argument]) -> tuple[Argument, ...]:
        if len(ours) != len(theirs):
            raise ModelError(
                f"the signature gives {declared.name} {len(theirs)} {role}s, but the module has {len(ours)}"
            )
        return tuple(
            _refine_argument(f"{role} {index} of {declared.name}", *pair)
            for index, pair in enumerate(zip(ours, theirs, strict=True))
        )

    inputs = merged("input", declared.inputs, described.inputs)
    outputs = merged("output", declared.outputs, described.outputs)
    return Signature(declared.name, inputs, outputs)


def _refine_argument(what: str, ours: Argument, theirs: Argument) -> Argument:
    if theirs.dtype is not None:
        dtypes.lookup(theirs.dtype)
    dtypes_differ = ours.dtype and theirs.dtype and not dtypes.same_storage(ours.dtype, theirs.dtype)
    shapes_differ = theirs.shape is not None and not ours.admits_shape(theirs.shape)
    if dtypes_differ or shapes_differ:
        raise ModelError(f"{what}: the signature says {theirs}, but the module has {ours}")
    shape = ours.shape if theirs.shape is None else theirs.shape
    if ours.shape and theirs.shape:
        pairs = zip(ours.shape, theirs.shape, strict=True)
        shape = tuple(old if isinstance(old, int) or new is None else new for old, new in pairs)
    return replace(
        ours,
        name=theirs.name or ours.name,
        shape=shape,
        dtype=theirs.dtype or ours.dtype,
        quantization=theirs.quantization or ours.quantization,
    )


def to_json(signature: Signature) -> dict[str, Any]:
    """The form of one function in a signature file, and in a module's stamp."""

    def entry(argument: Argument) -> dict[str, Any]:
        fields: dict[str, Any] = {"name": argument.name, "shape": argument.shape, "dtype": argument.dtype}
        return fields | ({"quantization": vars(argument.quantization)} if argument.quantization else {})

    return {"inputs": list(map(entry, signature.inputs)), "outputs": list(map(entry, signature.outputs))}


def from_json(name: str, function: dict[str, Any]) -> Signature:
    """The inverse of `to_json`. It does not validate."""

    def argument(entry: dict[str, Any]) -> Argument:
        shape, quantization = entry.get("shape"), entry.get("quantization")
        return Argument(
            entry.get("name") or "",
            None if shape is None else tuple(shape),
            entry.get("dtype"),
            Quantization(**quantization) if quantization else None,
        )

    return Signature(name, tuple(map(argument, function["inputs"])), tuple(map(argument, function["outputs"])))
