"""The part of a tensor that an operation reads or writes."""

from typing import Any

from iree.compiler import ir

PARTS = ("offsets", "sizes", "strides")


def slice_parts(slice_: Any) -> list[list[Any]]:
    """Offsets, sizes and strides, each an int or a value."""
    counts = list(slice_.attributes["operandSegmentSizes"])
    dynamic = iter(list(slice_.operands)[sum(counts[:-3]) :])
    is_dynamic = ir.ShapedType.is_dynamic_size
    return [[next(dynamic) if is_dynamic(n) else n for n in slice_.attributes[f"static_{part}"]] for part in PARTS]
