"""IREE erases a store that gives a variable a value which was loaded from it, whatever was stored in between.

That is before the repairs of the IR. The value may come through calls and reshapes, so every load of a variable that
has several stores is hidden behind a barrier.
"""

from collections import Counter
from typing import Any

from iree.compiler import ir

from boardrun.kernels.mlir.calls import barrier
from boardrun.rewriting.operations import nested

_LOADS = ("util.global.load", "ml_program.global_load")
_STORES = ("util.global.store", "ml_program.global_store")


def keep_restoring_stores(module: Any) -> None:
    stores = Counter(each.attributes["global"] for each in nested(module) if each.name in _STORES)
    for load in [each for each in nested(module) if each.name in _LOADS]:
        if stores[load.attributes["global"]] > 1:
            uses = [(use.owner.operation, use.operand_number) for use in load.result.uses]
            with module.context, load.location, ir.InsertionPoint.after(load):
                hidden = barrier(load.result)
            for user, number in uses:
                user.operands[number] = hidden
