"""Every repair of the IR, with what IREE does without it.

Each line is applied once, in this order, to every operation that it names, so it sees what the lines above it wrote.
A rewrite starts with the operation's location, and with an insertion point just before it. A repair of the whole
module names `builtin.module`.
"""

from boardrun.compiler.ir_repairs.sites import Site
from boardrun.compiler.repairs import Repair

REPAIRS: list[Repair[Site]] = [
    # Values.
    # Faults of one kind of core.
    # Checks at run time.
]
