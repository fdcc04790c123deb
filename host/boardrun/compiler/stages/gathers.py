"""With RISC-V's vectors, IREE gathers from a slice as if it were contiguous. This makes kernels index the whole."""

from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, tensor

from boardrun.rewriting.operations import index_value, nested
from boardrun.rewriting.slices import PARTS, slice_parts

_LOAD = "iree_tensor_ext.dispatch.tensor.load"


def repair_gathers(module: Any) -> None:
    """Repairs a module at the stage executable-sources, when all fusion is done."""
    for extract in [each for each in nested(module) if each.name == "tensor.extract"]:
        with module.context, extract.location:
            while extract := _look_through(extract):
                pass


def _look_through(extract: Any) -> Any:
    """If it reads a slice, returns the extract that replaces it."""
    source, *indices = extract.operands
    maker = source.owner.operation if isinstance(source, ir.OpResult) else None
    if maker is None or maker.name not in (_LOAD, "tensor.extract_slice") or not indices:
        return None
    offsets, sizes, strides = slice_parts(maker)
    whole = _load_whole(maker, offsets, sizes, strides) if maker.name == _LOAD else maker.operands[0]
    if whole is None:
        return None
    kept = list(source.type.shape)
    with ir.InsertionPoint(extract):
        full = []
        for offset, size, stride in zip(offsets, sizes, strides, strict=True):
            is_dropped = size == 1 and kept[:1] != [1]  # a slice may drop axes of size 1
            index = 0 if is_dropped else indices[len(indices) - len(kept)]
            kept = kept if is_dropped else kept[1:]
            full.append(arith.addi(index_value(offset), arith.muli(index_value(index), index_value(stride))))
        result = tensor.extract(whole, full)
    extract.result.replace_all_uses_with(result)
    extract.erase()
    return result.owner.operation


def _load_whole(load: Any, offsets: list[Any], sizes: list[Any], strides: list[Any]) -> Any:
    """Returns a load of the whole binding, or None if that is what `load` is already."""
    count = load.attributes["operandSegmentSizes"][1]
    binding, *dynamic = list(load.operands)[: 1 + count]
    type_ = ir.Type.parse(str(binding.type).partition(":")[2][:-1])
    if not isinstance(type_, ir.RankedTensorType):
        return None
    remaining = iter(dynamic)
    if (sizes, set(offsets), set(strides)) == ([next(remaining) if n < 0 else n for n in type_.shape], {0}, {1}):
        return None
    parts = [0] * type_.rank, type_.shape, [1] * type_.rank
    attributes = {f"static_{name}": ir.DenseI64ArrayAttr.get(part) for name, part in zip(PARTS, parts, strict=True)}
    segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, count, 0, count, 0])}
    with ir.InsertionPoint(load):
        return ir.Operation.create(_LOAD, [type_], [binding, *dynamic, *dynamic], attributes | segments).result
