"""The repairs of formed dispatches, by the fault that each mends. Each has a witness in the tests."""

from collections.abc import Callable
from typing import Any

from boardrun.compiler.dispatch_repairs.bare_flows import give_flows_a_tensor
from boardrun.compiler.dispatch_repairs.passed_tensors import keep_passed_tensors, keep_tensors_around_loops
from boardrun.compiler.dispatch_repairs.shared_targets import keep_shared_targets
from boardrun.compiler.dispatch_repairs.unknown_sizes import keep_offsets
from boardrun.compiler.dispatch_repairs.variable_order import keep_host_reads_in_order, keep_stores_in_order

DISPATCH_REPAIRS: dict[str, Callable[[Any], None]] = {
    "moves an update ahead of a reader": keep_shared_targets,
    "takes a conditional store for certain": give_flows_a_tensor,
    "loads a variable ahead of the branch that stores it": keep_host_reads_in_order,
    "swaps a store and a load inside a branch": keep_stores_in_order,
    "loses the offset of a tensor of unknown size": keep_offsets,
    "overwrites a tensor from outside a loop": keep_tensors_around_loops,
    # This comes last, since the barriers of the others pass tensors on too.
    "overwrites a tensor that has two names": keep_passed_tensors,
}


def repair_dispatches(module: Any) -> None:
    for repair in DISPATCH_REPAIRS.values():
        repair(module)
