"""IREE erases a store that gives a variable a value which was loaded from it, whatever was stored in between.

That is before the repairs of the IR, so such a value of the source is hidden behind a barrier.
"""

from collections import Counter
from typing import Any

from iree.compiler import ir

from boardrun.kernels.mlir.calls import barrier
from boardrun.rewriting.operations import maker_of, nested

_LOADS = {"util.global.store": "util.global.load", "ml_program.global_store": "ml_program.global_load"}


def keep_restoring_stores(module: Any) -> None:
    stores = [each for each in nested(module) if each.name in _LOADS]
    counts = Counter(store.attributes["global"] for store in stores)
    for store in stores:
        if counts[store.attributes["global"]] > 1 and _restores(store):
            with module.context, store.location, ir.InsertionPoint(store):
                store.operands[0] = _hidden(store.operands[0])


def _restores(store: Any) -> bool:
    load = maker_of(store.operands[0])
    if load is None or load.name != _LOADS[store.name]:
        return False
    return bool(load.attributes["global"] == store.attributes["global"])


def _hidden(value: Any) -> Any:
    if isinstance(value.type, ir.RankedTensorType):
        return barrier(value)
    return ir.Operation.create("util.optimization_barrier", [value.type], [value]).result
