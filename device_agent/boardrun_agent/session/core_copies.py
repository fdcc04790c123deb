"""The mutable tensors that one model has on a remote core, where the agent cannot read or write them."""

from collections.abc import Collection

from boardrun_agent.workers.pool import Worker
from boardrun_agent.workers.serve import Settle


class CoreCopies:
    """All are known by their numbers. Those whose newest bytes go with a worker are added to `lost`."""

    def __init__(self, lost: set[int]) -> None:
        self.lost = lost
        self._present: set[int] = set()
        self.newer: set[int] = set()  # than the agent's memory, as far as anyone knows
        self.kept: set[int] = set()  # by a global, so that any call may use them

    def note_use(self, numbers: Collection[int], *, are_kept: bool) -> None:
        self.newer |= {*numbers, *self.kept}
        self._present |= self.newer
        if are_kept:
            self.kept.update(numbers)

    def settle(self, worker: Worker, number: int, *, will_change: bool) -> None:
        if number in (self._present if will_change else self.newer):
            if not worker.tell(Settle(number, will_change), timeout=None):  # a large one may take minutes
                self.drop_all()
            self.newer.discard(number)
            if will_change:
                self._present.discard(number)

    def forget(self, number: int) -> None:
        for numbers in (self._present, self.newer, self.kept):
            numbers.discard(number)

    def drop_all(self, *, are_settled: bool = False) -> None:
        if not are_settled:
            self.lost |= self.newer
        self._present, self.newer, self.kept = set(), set(), set()
