"""Keeps onnxruntime's integer products exact.

On an x86 CPU that has AVX2 but not VNNI, it multiplies uint8 by int8 with an instruction that saturates at 16 bits. So
the reference gets such weights as uint8, with their zero point moved by as much.
"""

from collections.abc import Iterator

import onnx
from onnx import TensorProto
from onnx.helper import make_node, make_tensor

# The places of the weights and of their zero point.
_OPERANDS = {
    **dict.fromkeys(("MatMulInteger", "DynamicQuantizeMatMul"), (1, 3)),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), (3, 5)),
    "MatMulIntegerToFloat": (1, 5),
}
_UNSIGNED = (TensorProto.UINT8, TensorProto.FLOAT)  # DynamicQuantizeMatMul makes uint8 of its floats


def mixed_products(model: onnx.ModelProto) -> set[str]:
    """The outputs of the nodes that multiply uint8 by int8."""
    if not (products := [node for node in model.graph.node if node.op_type in _OPERANDS]):
        return set()
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    pairs = ((node, types.get(node.input[0]), types.get(node.input[_OPERANDS[node.op_type][0]])) for node in products)
    return {node.output[0] for node, first, second in pairs if first in _UNSIGNED and second == TensorProto.INT8}


def with_unsigned_weights(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    changed = onnx.NodeProto()
    prefix = f"{node.output[0]} unsigned"
    changed.CopyFrom(node)
    changed.input.extend([""] * (max(_OPERANDS[node.op_type]) + 1 - len(node.input)))
    yield make_node("Constant", [], [offset := f"{prefix} offset"], value=make_tensor("", TensorProto.INT32, [], [128]))
    for place in _OPERANDS[node.op_type]:
        name = f"{prefix} {place}"
        shifted = offset  # which stands for a zero point that is left out
        if changed.input[place]:
            yield make_node("Cast", [changed.input[place]], [f"{name} wide"], to=TensorProto.INT32)
            yield make_node("Add", [f"{name} wide", offset], [shifted := f"{name} shifted"])
        yield make_node("Cast", [shifted], [name], to=TensorProto.UINT8)
        changed.input[place] = name
    yield changed
