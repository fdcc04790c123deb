"""The loops of a linalg operation, and the sizes of tensors."""

from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg, tensor

from boardrun.compiler.operations import index_value, maker_of

# An int, a value of the module, or a tensor and one of its axes. Sizes that compare equal are equal in every call.
Size = Any
_INDEX_CASTS = ("arith.index_cast", "arith.index_castui")


def indexing_maps(operation: Any) -> list[Any]:
    """Returns a map for each operand, or none if the operation is not one of linalg's loops."""
    maps = linalg.get_indexing_maps(operation) if operation.name.startswith("linalg.") else None
    return [each.value for each in maps or ()]


def enclosing_loops(operation: Any) -> Any:
    """Returns the linalg operation in whose body it stands, perhaps inside an scf.if or an scf.for, or None."""
    parent = operation.parent
    while parent.name in ("scf.if", "scf.for"):
        parent = parent.parent
    return parent if indexing_maps(parent) else None


def body_of(operation: Any) -> Any:
    return operation.regions[0].blocks[0]


def ending_of(block: Any) -> Any:
    return block.operations[len(block.operations) - 1].operation


def output_operands(loops: Any) -> list[Any]:
    return list(loops.operands)[len(loops.operands) - len(loops.results) :]


def axes_of_loops(loops: Any) -> dict[int, list[tuple[Any, int]]]:
    """Returns, for each loop, the tensors and axes that it runs along."""
    found: dict[int, list[tuple[Any, int]]] = {}
    for operand, map_ in zip(loops.operands, indexing_maps(loops), strict=True):
        for axis, expression in enumerate(map_.results):
            if isinstance(expression, ir.AffineDimExpr):
                found.setdefault(expression.position, []).append((operand, axis))
    return found


def loop_size(loops: Any, loop: int) -> Size:
    sizes = [size_of(*each) for each in axes_of_loops(loops)[loop]]
    return next((size for size in sizes if isinstance(size, int)), sizes[0])


def size_of(value: Any, axis: int) -> Size:
    """Follows a size back to where it is first known."""
    while value.type.is_dynamic_dim(axis):
        maker = maker_of(value)
        if maker is None:
            return value, axis
        if maker.name == "tensor.empty":
            return as_size(maker.operands[sum(size < 0 for size in value.type.shape[:axis])])
        if maker.name == "tensor.cast" and isinstance(maker.operands[0].type, ir.RankedTensorType):
            value = maker.operands[0]
        elif indexing_maps(maker):
            value = output_operands(maker)[value.result_number]
        else:
            return value, axis
    return value.type.shape[axis]


def as_size(value: Any) -> Size:
    """Returns the size that a scalar stands for."""
    value = before_index_casts(value)
    maker = maker_of(value)
    if maker is not None and maker.name == "tensor.dim":
        axis = as_size(maker.operands[1])
        if isinstance(axis, int) and isinstance(maker.operands[0].type, ir.RankedTensorType):
            return size_of(maker.operands[0], axis)
    if maker is not None and maker.name == "arith.constant":
        return int(maker.attributes["value"].value)
    return value


def before_index_casts(value: Any) -> Any:
    while (maker := maker_of(value)) is not None and maker.name in _INDEX_CASTS:
        value = maker.operands[0]
    return value


def size_value(value: Any, axis: int) -> Any:
    """Writes the size of an axis at the insertion point."""
    is_dynamic = value.type.is_dynamic_dim(axis)
    return tensor.dim(value, index_value(axis)) if is_dynamic else index_value(value.type.shape[axis])
