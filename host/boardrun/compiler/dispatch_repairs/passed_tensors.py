"""Keeps IREE from writing into a tensor that a loop or a branch has passed on.

A branch that yields `x`, or a loop that starts from `x` and takes no turn, gives the very memory of `x` another name.
IREE lets the last user of one name write in place, without a look at the others. So each write into a tensor that may
have two living names gets a later user of its target, which makes IREE copy it first.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from iree.compiler import ir

from boardrun.compiler.dispatch_repairs.aliases import (
    LOOPS,
    VIEWS,
    follows,
    is_made_for_each_user,
    overwritten,
    passed_on,
    reached_from,
    use_after,
    users,
    viewed,
)
from boardrun.rewriting.operations import nested, parents


def keep_passed_tensors(module: Any) -> None:
    operations = list(nested(module))
    shared = _shared_tensors(operations)
    for writer in operations:
        for target in filter(shared.__contains__, overwritten(writer)):
            use_after(writer, target)


def keep_tensors_around_loops(module: Any) -> None:
    """IREE also takes a tensor's only user for its last one, though that stands in a loop and the tensor outside."""
    for writer in list(nested(module)):
        for target in overwritten(writer):
            root = viewed(target)
            if not is_made_for_each_user(root) and any(each.name in LOOPS for each in _parents_up_to(root, writer)):
                use_after(writer, target)


def _shared_tensors(operations: list[Any]) -> set[Any]:
    """Returns each tensor that is passed on and used again, with all the names that it can get."""
    next_names = defaultdict[Any, list[Any]](list)
    living = []
    for operation in operations:
        if operation.name in VIEWS:
            next_names[operation.operands[0]].append(operation.result)
        for value, name in passed_on(operation):
            next_names[value].append(name)
            if _lives_on(viewed(value), operation):
                living.append(viewed(value))
    return reached_from(living, next_names)


def _lives_on(value: Any, passer: Any) -> bool:
    """Returns whether the tensor may be used under its own name again, once that operation has passed it on."""
    if is_made_for_each_user(value):
        return False
    uses = list(users(value))
    if uses.count(passer) > 1 or any(passer in parents(user) for user in uses):
        return True
    around = list(_parents_up_to(value, passer))
    if any(each.name in LOOPS for each in around):
        return True
    is_among_jumps = any(len(each.block.region.blocks) > 1 for each in (passer, *around))
    return is_among_jumps or any(follows(user, each) for user in uses for each in (passer, *around))


def _parents_up_to(value: Any, operation: Any) -> Iterator[Any]:
    """Yields the operations around this one that the value is made outside of."""
    home = value.owner if isinstance(value, ir.BlockArgument) else value.owner.operation.block
    while operation.block.region != home.region:
        operation = operation.parent
        yield operation
