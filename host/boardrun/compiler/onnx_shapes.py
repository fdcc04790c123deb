"""The shapes of an ONNX graph's values.

Declared shapes are often stale: an input's batch size was made dynamic, and the output still says 1.
ONNX Runtime only warns of that, but IREE would build the size into the code and return a wrong tensor.
"""

from collections.abc import Collection, Iterator
from typing import Any

import onnx

from boardrun.signature_file import dimension_name
from boardrun_proto import dtypes
from boardrun_proto.errors import ModelError
from boardrun_proto.signature import Argument, Dimension

_INVENTED_PREFIX = "unk__"  # of the names that shape inference gives to the sizes it cannot find


def describe(value: onnx.ValueInfoProto) -> Argument:
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else None
    if dtype not in dtypes.BY_NAME:
        found = onnx.TensorProto.DataType.Name(tensor.elem_type)
        raise ModelError(f'"{value.name}" has elements of type {found}, which IREE cannot pass')
    if not tensor.HasField("shape"):
        raise ModelError(f'"{value.name}" has no known rank, which IREE needs; export the model with its shape')
    return Argument(value.name, tuple(map(_dimension, tensor.shape.dim)), dtype)


def drop_doubtful_sizes(model: onnx.ModelProto) -> None:
    """Removes placeholders, and the declared sizes that do not follow from the inputs."""
    graph = model.graph
    for size in _sizes(*graph.input, *graph.output, *graph.value_info):
        if size.dim_value < 0 or (size.HasField("dim_param") and not dimension_name(size.dim_param)):
            size.Clear()
    given = {value.name: value.type for value in graph.input} | {
        tensor.name: onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims) for tensor in graph.initializer
    }
    for output in graph.output:
        if output.name in given:
            output.type.CopyFrom(given[output.name])
    if _takes_axes_as_input(graph):
        return
    derived, input_names = _derive_shapes(model)

    def pairs(value: onnx.ValueInfoProto) -> Iterator[tuple[Any, Any]]:
        return zip(_sizes(value), _sizes(derived.get(value.name, onnx.ValueInfoProto())), strict=False)

    if any(_contradicts(*pair, input_names) for value in (*graph.value_info, *graph.output) for pair in pairs(value)):
        del graph.value_info[:]
    for output in _computed_outputs(graph):
        found = derived[output.name].type.tensor_type
        if found.HasField("shape") and len(found.shape.dim) != len(list(_sizes(output))):
            output.type.tensor_type.ClearField("shape")
        # Inference puts back the sizes that it can prove.
        for size in _sizes(output):
            size.ClearField("dim_value")


def _derive_shapes(model: onnx.ModelProto) -> tuple[dict[str, onnx.ValueInfoProto], set[str]]:
    """Each value's shape from the inputs alone, and the names of the inputs' dynamic dimensions."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    del bare.graph.value_info[:]
    for output in _computed_outputs(bare.graph):
        output.type.tensor_type.ClearField("shape")
    dynamic = [size for size in _sizes(*bare.graph.input) if not size.HasField("dim_value")]
    for index, size in enumerate(dynamic):
        size.dim_param = size.dim_param or f"input dimension {index}"
    graph = onnx.shape_inference.infer_shapes(bare, data_prop=True).graph
    return {value.name: value for value in (*graph.value_info, *graph.output)}, {s.dim_param for s in dynamic}


def _takes_axes_as_input(graph: onnx.GraphProto) -> bool:
    """Nothing can be inferred past such an operator, and IREE works out its axes from the declared sizes."""
    inputs = {value.name for value in graph.input}
    return any(
        node.op_type.startswith(("Reduce", "Squeeze", "Unsqueeze")) and inputs.intersection(node.input[1:])
        for node in graph.node
    )


def _computed_outputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Without inputs and initializers that are passed through, whose shapes inference would not restore."""
    computed = {name for node in graph.node for name in node.output}
    return [output for output in graph.output if output.name in computed]


def _contradicts(declared: Any, derived: Any, input_names: Collection[str]) -> bool:
    if not declared.HasField("dim_value"):
        return False
    if derived.HasField("dim_value"):
        return bool(declared.dim_value != derived.dim_value)
    return derived.dim_param in input_names


def _sizes(*values: onnx.ValueInfoProto) -> Iterator[Any]:
    for value in values:
        yield from value.type.tensor_type.shape.dim


def _dimension(size: Any) -> Dimension:
    if size.HasField("dim_value"):
        return int(size.dim_value)
    return None if size.dim_param.startswith(_INVENTED_PREFIX) else size.dim_param or None
