"""IREE returns an unchanged input as the caller's own buffer, and forgets that when it computes in that buffer.

A barrier makes such a result a use like any other. Folding may turn any result into an input, so it goes by type.
"""

from typing import Any

from iree.compiler import ir

from boardrun.kernels.mlir.calls import barrier, builtin_type, convert
from boardrun.rewriting.operations import nested, public_functions
from boardrun.rewriting.state import may_change_state, written_inputs


def keep_returned_inputs(module: Any) -> None:
    stateful = may_change_state(module)
    for name, function in public_functions(module).items():
        if not function.regions[0].blocks or written_inputs(function):
            continue
        with module.context, function.location:
            given = [builtin_type(argument.type) for argument in function.regions[0].blocks[0].arguments]
            for ending in [each for each in nested(function) if each.name in ("func.return", "util.return")]:
                if len(ending.operands) > 1 or name in stateful:
                    _add_barriers(ending, given)


def _add_barriers(ending: Any, given: list[Any]) -> None:
    for place, value in enumerate(list(ending.operands)):
        if (type_ := builtin_type(value.type)) is not None and any(_may_be(type_, each) for each in given):
            with ir.InsertionPoint(ending):
                ending.operands[place] = convert(barrier(convert(value, type_)), value.type)


def _may_be(result: Any, argument: Any) -> bool:
    if argument is None or (result.element_type, result.rank) != (argument.element_type, argument.rank):
        return False
    return all(min(sizes) < 0 or len(set(sizes)) == 1 for sizes in zip(result.shape, argument.shape, strict=True))
