"""Keeps IREE from writing into a tensor that is still needed, at the stage dispatch-creation.

IREE makes a concatenation a chain of updates, and two that start alike share their first links. It lets the last user
of a shared tensor update it in place. Only then does it have a kernel write straight into the update's target, which
moves that update up to the kernel, and so ahead of the other users. They then read the wrong memory.
"""

from collections.abc import Iterator
from typing import Any

from iree.compiler import ir

from boardrun.kernels.mlir.calls import barrier
from boardrun.rewriting.operations import maker_of, nested

_UPDATE = "flow.tensor.update"
_VIEWS = ("flow.tensor.reshape", "flow.tensor.bitcast", "flow.tensor.slice", "flow.tensor.clone")
_MADE_FOR_EACH_USER = ("tensor.empty", "flow.tensor.empty", "flow.tensor.splat")


def keep_shared_targets(module: Any) -> None:
    """Puts a barrier between a kernel and each update that must not move up to it."""
    for update in [each for each in nested(module) if each.name == _UPDATE]:
        part = update.opview.update
        kernel = maker_of(_viewed(part))
        is_from_kernel = kernel is not None and kernel.name.startswith("flow.dispatch") and kernel.block == update.block
        if is_from_kernel and any(_overtakes_a_user(each, kernel) for each in _moved_with(update, kernel)):
            with update.location, ir.InsertionPoint(update):
                update.operands[list(update.operands).index(part, 1)] = barrier(part)


def _moved_with(update: Any, kernel: Any) -> set[Any]:
    """Returns the update, and the operations after the kernel that its target depends on."""
    moved = {update}
    waiting = [update.opview.target]
    while waiting:
        maker = maker_of(waiting.pop())
        if maker is not None and maker not in moved and _follows(maker, kernel):
            moved.add(maker)
            waiting += maker.operands
    return moved


def _overtakes_a_user(writer: Any, kernel: Any) -> bool:
    """Returns whether the operation overwrites a tensor that another one uses after the kernel."""
    for target in map(_viewed, _overwritten(writer)):
        maker = maker_of(target)
        is_shared = maker is None or maker.name not in _MADE_FOR_EACH_USER
        if is_shared and any(user != writer and _follows(user, kernel) for user in _users(target)):
            return True
    return False


def _overwritten(operation: Any) -> list[Any]:
    if operation.name in (_UPDATE, "flow.tensor.store"):
        return [operation.opview.target]
    if operation.name.startswith("flow.dispatch") and "tied_operands" in operation.attributes:
        places = [each.value for each in operation.attributes["tied_operands"]]
        return [operation.opview.arguments[place] for place in places if place >= 0]
    return []


def _viewed(value: Any) -> Any:
    """Returns the tensor whose memory this one may share."""
    while (maker := maker_of(value)) is not None and maker.name in _VIEWS:
        value = maker.operands[0]
    return value


def _users(value: Any) -> Iterator[Any]:
    """Yields the operations that use the tensor's elements, also through a view."""
    for user in (use.owner.operation for use in value.uses):
        if user.name in _VIEWS:
            yield from _users(user.result)
        elif user.name != "tensor.dim":
            yield user


def _follows(operation: Any, kernel: Any) -> bool:
    """Returns whether it stands after the kernel in the kernel's block, or inside an operation that does."""
    while operation.parent is not None and operation.block != kernel.block:
        operation = operation.parent
    return operation.parent is not None and kernel.is_before_in_block(operation)
