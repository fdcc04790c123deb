"""Inputs that a function updates in place. IREE may write the new value before all that needs the old one has run."""

from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, linalg, tensor

from boardrun.compiler.ir_repairs.loops import RESHAPES, sizes_of
from boardrun.compiler.ir_repairs.sites import Site
from boardrun.kernels.mlir.calls import barrier
from boardrun.rewriting.operations import maker_of

_ENDS = ("hal.tensor.alias", "hal.tensor.barrier", "hal.tensor.export", "util.return", "util.global.store")


def is_old_value_needed(site: Site) -> bool:
    """Returns whether anything depends on the input other than through its new value.

    That is not so for a key-value cache, which therefore is never copied.
    """
    new = site.operation.operands[0]
    seen = {new}
    while (maker := maker_of(new)) is not None and maker.name in RESHAPES:
        new = maker.operands[0]
        seen.add(new)
    waiting = _old_values(site.operation)
    while waiting:
        value = waiting.pop()
        if value in seen:
            continue
        seen.add(value)
        for user in (_beside(use.owner.operation, site.operation) for use in value.uses):
            if user.name in _ENDS:
                return True
            if user.name != "tensor.dim":
                waiting += user.results
    return False


def copy_old_value(site: Site) -> None:
    """Makes everything read a copy of the input, which is finished first, since IREE moves no work past a barrier."""
    for old in _old_values(site.operation):
        uses = [(use.owner.operation, use.operand_number) for use in old.uses]
        with ir.InsertionPoint.after(maker_of(old)):
            copy = barrier(_copy(old))
        for user, number in uses:
            user.operands[number] = copy


def _copy(value: Any) -> Any:
    """IREE drops any plain copy. So this one selects each element, by a condition that IREE cannot see is true."""
    element = value.type.element_type
    true = arith.constant(ir.IntegerType.get_signless(1), 1)
    hidden = barrier(true)
    empty = tensor.EmptyOp(sizes_of(value), element).result
    loops = linalg.MapOp([value.type], [value], empty)
    body = loops.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(body):
        linalg.yield_([arith.select(hidden, *body.arguments)])
    return loops.results[0]


def _old_values(alias: Any) -> list[Any]:
    """Returns the tensors that were read from the alias's storage before it."""
    storage = next(operand for operand in alias.operands if str(operand.type).startswith("!hal.buffer"))
    users = (use.owner.operation for use in storage.uses)
    imports = (user for user in users if user.name == "hal.tensor.import" and user.block == alias.block)
    return [each.result for each in imports if each.is_before_in_block(alias)]


def _beside(operation: Any, neighbour: Any) -> Any:
    """Returns the operation, or the one around it that stands in the neighbour's function itself."""
    while operation.parent != neighbour.parent:
        operation = operation.parent
    return operation
