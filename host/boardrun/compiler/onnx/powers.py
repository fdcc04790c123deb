"""IREE computes x ** y as exp(y * log(x)), which is NaN for a negative x and for 0 ** 0. This adds those cases."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node, make_tensor

from boardrun.compiler.onnx.graphs import Scope, Shape, graphs

_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_RIGHT_ALREADY = (0, 0.5, 1, 2, 3, -0.5, -1, -2)  # as a constant, IREE turns each into products or a root


class PowerMender:
    def __init__(self, model: onnx.GraphProto) -> None:
        constants = [(tensor.name, tensor) for graph in graphs(model) for tensor in graph.initializer]
        nodes = (node for graph in graphs(model) for node in graph.node if node.op_type == "Constant")
        constants += [(node.output[0], node.attribute[0].t) for node in nodes if node.attribute[0].HasField("t")]
        self._harmless = {
            name
            for name, tensor in constants
            if set(tensor.dims) <= {1} and numpy_helper.to_array(tensor).item() in _RIGHT_ALREADY
        }

    def mend(self, node: onnx.NodeProto, scope: Scope) -> Iterator[onnx.NodeProto]:
        is_doubtful = node.op_type == "Pow" and node.input[1] not in self._harmless
        if not (is_doubtful and all(x in scope.types and scope.types[x].elem_type in _FLOATS for x in node.input)):
            yield node
            return
        (x, y), nodes = node.input, []
        x_type, y_type, boolean = scope.types[x].elem_type, scope.types[y].elem_type, TensorProto.BOOL
        x_shape, y_shape, shape = scope.shape(x), scope.shape(y), scope.shape(node.output[0])

        def add(operator: str, type_: int, result_shape: Shape | None, *operands: str, **attributes: Any) -> str:
            nodes.append(make_node(operator, operands, [scope.declare(type_, result_shape)], **attributes))
            return str(nodes[-1].output[0])

        def number(type_: int, value: float) -> str:
            return add("Constant", type_, [], value=make_tensor("", type_, [], [value]))

        def is_whole(value: str) -> str:
            return add("Equal", boolean, y_shape, add("Floor", y_type, y_shape, value), value)

        # A negative base keeps its sign, and so gives NaN, only with a fractional exponent.
        base = add("Where", x_type, shape, is_whole(y), add("Abs", x_type, x_shape, x), x)
        size = add("Pow", x_type, shape, base, y)
        is_odd = add("Not", boolean, y_shape, is_whole(add("Mul", y_type, y_shape, y, number(y_type, 0.5))))
        is_negative = add("And", boolean, shape, add("Less", boolean, x_shape, x, number(x_type, 0)), is_odd)
        signed = add("Where", x_type, shape, is_negative, add("Neg", x_type, shape, size), size)
        is_zero, one = add("Equal", boolean, y_shape, y, number(y_type, 0)), number(x_type, 1)
        yield from (*nodes, make_node("Where", [is_zero, one, signed], node.output))
