"""The loop nests that sum products: convolutions and matrix products, as linalg has them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from iree.compiler import ir
from iree.compiler.dialects import linalg

from boardrun.rewriting.operations import nested


class Product(NamedTuple):
    sizes: Sequence[int]  # of each loop. A dynamic one is negative.
    indices: Sequence[Sequence[int | None]]  # the loop that indexes each axis of each operand. None is a window.


def as_product(operation: Any) -> Product | None:
    if not operation.name.startswith("linalg.") or not operation.regions or len(operation.operands) < 3:
        return None
    maps = [each.value for each in linalg.get_indexing_maps(operation) or ()]
    multiplies = any(each.name in ("arith.mulf", "arith.muli") for each in nested(operation))
    if not (multiplies and maps and len(maps[-1].results) < maps[-1].n_dims):
        return None
    indices = [[x.position if isinstance(x, ir.AffineDimExpr) else None for x in each.results] for each in maps]
    shapes = (getattr(operand.type, "shape", ()) for operand in operation.operands)
    sizes = {
        loop: size for own, shape in zip(indices, shapes, strict=True) for loop, size in zip(own, shape, strict=False)
    }
    return Product([sizes.get(loop, -1) for loop in range(maps[-1].n_dims)], indices)


def count_macs(operations: Iterable[Any]) -> int | None:
    """Returns the multiply-accumulates of the products among them, or None if one has a dynamic size."""
    loops = [product.sizes for product in map(as_product, operations) if product]
    return sum(map(math.prod, loops)) if all(min(each) >= 0 for each in loops) else None
