"""The memory that IREE has planned, read from a module at the stage executable-sources."""

from typing import Any

from boardrun.rewriting.operations import executed

_ALLOCATIONS = ("stream.resource.alloca", "stream.resource.alloc")


def planned_memory(function: Any) -> dict[str, int | None]:
    """Returns a function's stamp. Activations are the most that a call holds at once: inputs, outputs and state too."""
    initializers = (view.operation for view in function.parent.regions[0].blocks[0])
    at_loading = [each for first in initializers if first.name == "util.initializer" for each in executed(first)]
    made = [each for each in at_loading if each.name in _ALLOCATIONS]
    state = [_size(each) for each in made if "<variable>" in str(each.results[0].type)]
    prepared = [_size(each) for each in made if _holds_computed_weights(each)]
    peak = _peak(function)
    return {
        "activations": None if peak is None or None in state else peak + sum(filter(None, state)),
        "prepared": sum(filter(None, prepared)),
    }


def _holds_computed_weights(allocation: Any) -> bool:
    """Tells them from the copy that is made where a module cannot be mapped, and from the room for parameters."""
    users = {use.owner.operation.name for use in allocation.results[0].uses}
    return "<constant>" in str(allocation.results[0].type) and "stream.cmd.execute" in users


def _peak(function: Any) -> int | None:
    live: dict[Any, int] = {}
    peak = 0
    for operation in executed(function):
        if operation.name == "stream.resource.dealloca":
            live.pop(operation.operands[0], None)
        elif operation.name in (*_ALLOCATIONS, "stream.tensor.import"):
            if (size := _size(operation)) is None:
                return None
            # A loop still holds the result of its last turn.
            is_carried = _is_in_loop(operation) and "<transient>" not in str(operation.results[0].type)
            live[operation.results[0]] = size * (1 + is_carried)
            peak = max(peak, sum(live.values()))
    return peak


def _is_in_loop(operation: Any) -> bool:
    parent = operation.parent
    return parent is not None and (parent.name in ("scf.for", "scf.while") or _is_in_loop(parent))


def _size(operation: Any) -> int | None:
    """Returns its last operand of type index, if that is a constant."""
    maker = [value for value in operation.operands if str(value.type) == "index"][-1].owner
    return int(maker.attributes["value"].value) if getattr(maker, "name", "") == "arith.constant" else None
