"""Keeps a branch or a loop that uses a variable in its place among the other uses of that variable.

To decide a branch, the host reads an element of a tensor. IREE may join the copy of that element with kernels that
come later. It then sorts the block by what each operation takes, and knows nothing of variables. So the branch sinks
below later loads and stores. IREE joins no work across a barrier, so one after each read leaves nothing to sort.
"""

from typing import Any

from boardrun.compiler.dispatch_repairs.aliases import FLOWS, is_variable_access, use_after
from boardrun.rewriting.operations import nested, parents


def keep_host_reads_in_order(module: Any) -> None:
    operations = list(nested(module))
    if not any(parent.name in FLOWS for each in filter(is_variable_access, operations) for parent in parents(each)):
        return
    for read in operations:
        if read.name == "flow.tensor.load":
            use_after(read, read.result)
