"""The shared devices that this process holds, so that it never waits without end for itself.

Each hold has a claim: a random token that the board's queue, or labgrid, shows for its holder. So it makes no
difference how an address is spelled, or which agent is asked.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from boardrun.links.endpoint import Caller
from boardrun_proto.errors import SelfHeldError

REMEDY = (
    "go on with the Device, ExecutionSession or Interpreter that has it, or call its close() first (in a notebook that "
    "has lost the name, restart the kernel); if another thread is going to close it, pass wait=SECONDS"
)
_holders: dict[str, Caller] = {}


@contextmanager
def held(claim: str, caller: Caller) -> Iterator[None]:
    """Records a hold until the block ends."""
    _holders[claim] = caller
    try:
        yield
    finally:
        _holders.pop(claim, None)


def blocking_claims(caller: Caller) -> set[str]:
    """Returns the holds that no other thread can be expected to end, so that `caller` would wait for them in vain."""
    return {claim for claim, holder in _holders.copy().items() if _blocks(holder, caller)}


def outlives_collection(claim: str) -> bool:
    """Returns whether the hold is still there once garbage is collected, which closes a Device that nothing uses."""
    gc.collect()
    return claim in _holders


def self_held(problem: str) -> SelfHeldError:
    return SelfHeldError(problem, remedy=REMEDY)


def _blocks(holder: Caller, caller: Caller) -> bool:
    if holder.attempt.abandoned.is_set():  # it is being given back
        return False
    if holder.errand is caller.errand:  # the threads of one suite take turns
        return False
    thread = holder.errand.thread
    return thread is caller.errand.thread or not thread.is_alive()
