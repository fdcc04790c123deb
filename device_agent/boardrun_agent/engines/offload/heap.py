"""The part of a core's memory that holds tensors."""

import bisect

from boardrun_agent.engines.offload.monitor_client import ALIGNMENT, Monitor, aligned
from boardrun_proto.monitor import Command

_SPARE_BYTES = 1024  # for vector loads past the last tensor


class Heap:
    """Takes all the memory that is left. It gives the lowest place that fits, so a call repeats its places."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self.start = monitor.top
        self.size = max(monitor.free_bytes - _SPARE_BYTES, 0) // ALIGNMENT * ALIGNMENT
        self._free = [(self.start, self.start + self.size)]  # starts and ends, in order
        self._touched_bytes = 0

    def check_room(self, size: int, user: str) -> None:
        """Raises ModelError unless an empty heap has that much."""
        if size > self.size:
            self._monitor.check_room(size + _SPARE_BYTES, user)

    def take(self, size: int) -> int | None:
        size = aligned(size or 1)
        for index, (start, end) in enumerate(self._free):
            if end - start >= size:
                self._free[index : index + 1] = [(start + size, end)] if end - start > size else []
                if (growth := start + size - self.start - self._touched_bytes) > 0:
                    # Or Linux would map the new pages while a kernel is timed.
                    self._monitor.post(Command.SWEEP, self.start + self._touched_bytes, growth)
                    self._touched_bytes += growth
                return start
        return None

    def give_back(self, start: int, size: int) -> None:
        end = start + aligned(size or 1)
        free = self._free
        index = bisect.bisect(free, (start, end))
        if index < len(free) and free[index][0] == end:
            end = free.pop(index)[1]
        if index and free[index - 1][1] == start:
            index -= 1
            start = free.pop(index)[0]
        free.insert(index, (start, end))
