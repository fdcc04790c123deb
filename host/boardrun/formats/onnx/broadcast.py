"""Broadcasting over dynamic dimensions.

IREE assumes that a dynamic size equals the one it meets, and reads past a tensor that is shorter.
Where shape inference cannot prove that, the operand is first stretched to the common size.
The stretch is a placeholder node in ONNX, which has no assertions, and is filled in once it is MLIR.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import onnx
from onnx.helper import make_node

from boardrun.formats.onnx.graphs import Scope
from boardrun.formats.onnx.values import Shape
from boardrun.kernels.mlir.calls import replace_with_call
from boardrun.kernels.mlir.kernel import KernelWriter, TensorLayout
from boardrun.rewriting.operations import nested, operator_name
from boardrun.rewriting.torch_types import torch_tensor_type
from boardrun_proto import dtypes
from boardrun_proto.signature import Dimension

_STRETCH = "BoardrunStretch"
_ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where", "PRelu", "LayerNormalization"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "And", "Or", "Xor"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor"),
)
# For each operator, how many of the last axes take no part in broadcasting.
_OWN_AXES = dict.fromkeys(_ELEMENTWISE, 0) | {"MatMul": 2, "MatMulInteger": 2}


class StretchMarker:
    """Remembers which sizes each broadcast joined, since its result needs no stretching to meet them again."""

    def __init__(self) -> None:
        self._joined: dict[Dimension, set[Dimension]] = {}

    def mark(self, node: onnx.NodeProto, scope: Scope) -> Iterator[onnx.NodeProto]:
        if node.op_type in _OWN_AXES:
            own_axes = _OWN_AXES[node.op_type]
            operands = list(node.input)
            for index, other in permutations(range(len(operands)), 2):
                for axis in self._axes_to_stretch(scope.shape(operands[index]), scope.shape(operands[other]), own_axes):
                    yield _stretch(node, index, operands[other], axis, operands, scope)
            self._record_joins(scope.shape(node.output[0]) or [], [scope.shape(x) or [] for x in operands], own_axes)
        yield node

    def _axes_to_stretch(self, sizes: Shape | None, others: Shape | None, own_axes: int) -> list[int]:
        """Counted from the end: those on which `sizes` is dynamic, and may have to grow to meet `others`."""
        sizes, others = sizes or [], others or []
        return [
            axis
            for axis in range(-min(len(sizes), len(others)), -own_axes)
            if not isinstance(sizes[axis], int) and not self._covers(sizes[axis], others[axis])
        ]

    def _covers(self, size: Dimension, other: Dimension) -> bool:
        return other == 1 or (other is not None and self._parts(other) <= self._parts(size))

    def _parts(self, size: Dimension) -> set[Dimension]:
        return self._joined.get(size, {size})

    def _record_joins(self, result: Shape, operands: list[Shape], own_axes: int) -> None:
        if min(map(len, operands)) < own_axes:  # a product with a vector drops an axis
            return
        for axis in range(-len(result), -own_axes):
            sizes = {shape[axis] for shape in operands if len(shape) >= -axis} - {1}
            if isinstance(result[axis], str) and sizes and sizes.isdisjoint({None, result[axis]}):
                self._joined[result[axis]] = {part for size in sizes for part in self._parts(size)}


def _stretch(
    node: onnx.NodeProto, index: int, other: str, axis: int, operands: list[str], scope: Scope
) -> onnx.NodeProto:
    """Makes `node` use the result of the returned node. `operands` are those that it had, which a failure tells."""
    operand = node.input[index]
    shape = scope.shape(operand) or []
    size = (scope.shape(other) or [])[axis]
    shape[axis] = size if isinstance(size, int) else None
    node.input[index] = scope.declare(scope.types[operand].elem_type, shape)
    return make_node(_STRETCH, [operand, other, *operands], [node.input[index]], node.name, axis=axis)


def fill_stretches(module: Any) -> None:
    for placeholder in [each for each in nested(module.operation) if operator_name(each) == f"onnx.{_STRETCH}"]:
        kernel = KernelWriter(map(_layout, placeholder.operands))
        stretched = _write_stretch(kernel, placeholder.attributes["torch.onnx.axis"].value)
        replace_with_call(module, placeholder, kernel, [stretched])


def _write_stretch(kernel: KernelWriter, axis: int) -> Any:
    tensor, other, *operands = kernel.inputs
    shape = list(tensor.shape)
    (shape[axis],) = kernel.common_shape([tensor.shape[axis]], [other.shape[axis]], got=operands)
    return kernel.compute(shape, lambda *at: tensor.broadcast(at, shape))


def _layout(operand: Any) -> TensorLayout:
    type_ = torch_tensor_type(operand.type)
    assert type_
    return dtypes.BY_MLIR[type_.element].name, type_.shape
