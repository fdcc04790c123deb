"""Keeps IREE from merging a function's first fill with a later one, at the stage dispatch-creation.

IREE repeats a fill for each kernel that writes into it, as into a convolution's padding. Where fills are kernels, it
then takes equal ones for one value again. Most are safe from that, each in a group with the kernel before it. The
first has no kernel before it, and merging a later one with it gives IR that IREE itself refuses.
"""

import math
from typing import Any

from iree.compiler import ir

from boardrun.rewriting.operations import maker_of, nested

_FILL = "flow.tensor.splat"


def keep_first_fills_apart(module: Any) -> None:
    """Gives the first kernel a fill of its own, whose value IREE cannot tell, if another has one of the same size."""
    fills = [each for each in nested(module) if each.name == _FILL]
    for block in dict.fromkeys(fill.block for fill in fills):
        kernels = [each.operation for each in block if each.operation.name.startswith("flow.dispatch")]
        for place, operand in enumerate(kernels[0].operands if kernels else ()):
            fill = maker_of(operand)
            if fill in fills and _uses_of_size(fills, _size(fill)) > 1:
                with fill.location, ir.InsertionPoint(kernels[0]):
                    value, *sizes = fill.operands
                    hidden = ir.Operation.create("util.optimization_barrier", [value.type], [value]).result
                    kernels[0].operands[place] = ir.Operation.create(_FILL, [operand.type], [hidden, *sizes]).result


def _uses_of_size(fills: list[Any], size: tuple[int, Any]) -> int:
    return sum(len(list(fill.result.uses)) for fill in fills if _size(fill) == size)


def _size(fill: Any) -> tuple[int, Any]:
    type_ = fill.result.type
    return math.prod(type_.shape), type_.element_type
