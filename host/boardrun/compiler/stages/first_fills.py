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
        first = next((each.operation for each in block if each.operation.name.startswith("flow.dispatch")), None)
        for place, operand in enumerate(first.operands if first else ()):
            fill = maker_of(operand)
            if fill in fills and sum(len(list(each.result.uses)) for each in fills if _size(each) == _size(fill)) > 1:
                with fill.location, ir.InsertionPoint(first):
                    value, *sizes = fill.operands
                    hidden = ir.Operation.create("util.optimization_barrier", [value.type], [value]).result
                    first.operands[place] = ir.Operation.create(_FILL, [operand.type], [hidden, *sizes]).result


def _size(fill: Any) -> tuple[int, Any]:
    type_ = fill.result.type
    return math.prod(type_.shape), type_.element_type
