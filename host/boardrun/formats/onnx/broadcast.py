"""Broadcasting over dynamic dimensions.

IREE assumes that a dynamic size equals the one it meets, and reads past a tensor that is shorter.
Where shape inference cannot prove that, the operand is first stretched to the common size.
The stretch is a placeholder node in ONNX, which has no assertions, and is filled in once it is MLIR.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import onnx
from iree.compiler import ir
from onnx.helper import make_node

from boardrun.formats.onnx.graphs import Scope
from boardrun.formats.onnx.values import Shape
from boardrun.rewriting.operations import nested, operator_name
from boardrun.rewriting.torch_types import TorchTensorType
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
                    yield _stretch(node, index, operands[other], axis, scope)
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


def _stretch(node: onnx.NodeProto, index: int, other: str, axis: int, scope: Scope) -> onnx.NodeProto:
    """Makes `node` use the result of the returned node."""
    operand = node.input[index]
    shape = scope.shape(operand) or []
    size = (scope.shape(other) or [])[axis]
    shape[axis] = size if isinstance(size, int) else None
    node.input[index] = scope.declare(scope.types[operand].elem_type, shape)
    message = (
        f"cannot broadcast the operands of {node.op_type} {node.name!a}: "
        f"expected sizes on axis {axis} that are equal or 1; check the shapes of the inputs"
    )
    static: dict[str, Any] = {"size": size} if isinstance(size, int) else {}
    return make_node(_STRETCH, [operand, other], [node.input[index]], axis=axis, message=message, **static)


def fill_stretches(module: Any) -> None:
    for placeholder in [each for each in nested(module.operation) if operator_name(each) == f"onnx.{_STRETCH}"]:
        with module.context, placeholder.location, ir.InsertionPoint(placeholder):
            placeholder.result.replace_all_uses_with(_build_stretch(placeholder))
        placeholder.erase()


def _build_stretch(placeholder: Any) -> Any:
    tensor, other = placeholder.operands
    given = {name.removeprefix("torch.onnx."): placeholder.attributes[name] for name in placeholder.attributes}
    axis = _constant(given["axis"].value)
    one = _constant(1)
    own, others = (_torch("aten.size.int", operand, axis) for operand in (tensor, other))
    last = _torch("aten.sub.int", own, one)

    # Zero exactly if either size is 1 or they are equal.
    misfit = _torch("aten.mul.int", last, _torch("aten.sub.int", others, one))
    misfit = _torch("aten.mul.int", misfit, _torch("aten.sub.int", own, others))
    fits = _torch("aten.eq.int", misfit, _constant(0), result="!torch.bool")
    ir.Operation.create("torch.runtime.assert", operands=[fits], attributes={"message": given["message"]})

    if "size" in given:
        size = others
        length = given["size"].value
    else:
        # The larger of the two, but 0 if either is.
        nonempty = _torch("prim.min.int", _torch("prim.min.int", own, others), one)
        size = _torch("aten.mul.int", _torch("prim.max.int", own, others), nonempty)
        length = None
    none = _torch("constant.none", result="!torch.none")
    index_type = str(TorchTensorType((length,), "si64"))
    indices = _torch("aten.arange", size, none, none, none, none, result=index_type)
    indices = _torch("aten.clamp", indices, none, last, result=index_type)
    return _torch("aten.index_select", tensor, axis, indices, result=str(placeholder.result.type))


def _constant(number: int) -> Any:
    return _torch("constant.int", value=ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number))


def _torch(name: str, *operands: Any, result: str = "!torch.int", **attributes: Any) -> Any:
    return ir.Operation.create(f"torch.{name}", [ir.Type.parse(result)], list(operands), attributes).result
