"""Lets the agent learn the sizes that failed a check, at the last stage at which boardrun changes a module.

IREE's messages are fixed text. So a check that fails first stores its sizes in globals, and the agent then calls a
function that returns them, and puts them in place of the message's question marks. The kernels are scheduled by this
stage, and the stores stand on a branch of their own, so a call that passes does none of this work.
"""

from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, cf, scf

from boardrun.compiler.stages.checks import holders_of_checks
from boardrun.rewriting.operations import nested
from boardrun.rewriting.size_checks import HOLDER, TELLS_SIZES
from boardrun_proto.vmfb.failed_sizes import FAILED_SIZES_FUNCTION

_STORE = "boardrun_store_failed_sizes"


def report_failed_sizes(module: Any) -> None:
    holders = holders_of_checks(module)
    if holders:
        slots = 1 + max(len(holder.operands) for holder in holders.values())
        first = module.regions[0].blocks[0].operations[0]
        definitions = ir.Module.parse(_definitions(slots))
        for symbol in definitions.body:
            symbol.clone(ir.InsertionPoint(first))
        for check, holder in holders.items():
            with check.location, ir.InsertionPoint(check):
                _store_and_fail(check, list(holder.operands), slots)
            check.erase()
    for holder in [each for each in nested(module) if each.name == HOLDER and TELLS_SIZES in each.attributes]:
        holder.erase()


def _store_and_fail(check: Any, sizes: list[Any], slots: int) -> None:
    """Writes the check anew. The first slot gets the number of sizes."""
    i64 = ir.IntegerType.get_signless(64)
    branch = scf.IfOp(check.operands[0], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.yield_([])
    with ir.InsertionPoint(branch.else_block):
        numbers = [arith.constant(i64, len(sizes)), *(arith.index_cast(i64, size) for size in sizes)]
        numbers += [arith.constant(i64, 0)] * (slots - len(numbers))
        ir.Operation.create("util.call", [], numbers, {"callee": ir.FlatSymbolRefAttr.get(_STORE)})
        cf.AssertOp(arith.constant(check.operands[0].type, 0), check.attributes["msg"])
        scf.yield_([])


def _definitions(slots: int) -> str:
    """Returns a global for each slot, a function that stores them, and one that reads them.

    IREE would move a store past the failure, but never a call. Reading clears the first slot, since other failures
    store nothing.
    """
    names = [f"boardrun_failed_size_{slot}" for slot in range(slots)]
    arguments = ", ".join(f"%{name}: i64" for name in names)
    types = ", ".join(["i64"] * slots)
    lines = [
        *(f"util.global public mutable @{name} = 0 : i64" for name in names),
        f"util.func private @{_STORE}({arguments}) attributes {{inlining_policy = #util.inline.never}} {{",
        *(f"  util.global.store %{name}, @{name} : i64" for name in names),
        "  util.return",
        "}",
        f"util.func public @{FAILED_SIZES_FUNCTION}() -> ({types}) {{",
        *(f"  %{name} = util.global.load @{name} : i64" for name in names),
        "  %none = arith.constant 0 : i64",
        f"  util.global.store %none, @{names[0]} : i64",
        f"  util.return {', '.join(f'%{name}' for name in names)} : {types}",
        "}",
    ]
    return "\n".join(lines)
