"""A benchmark's calls, which the core makes back to back while nothing crosses the link."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from boardrun_agent.counters import Counts
from boardrun_agent.engines import Pace
from boardrun_agent.engines.offload.counting import LaunchCounts
from boardrun_agent.engines.offload.monitor import Command, Monitor
from boardrun_agent.engines.offload.steps import Plain, Step
from boardrun_agent.engines.offload.work_queue import WorkQueue

_SPARE_SECONDS = 5  # of this machine's alarm, after the core's own


class QueuedCalls:
    """See Batch. `queue_call` runs the module here, which queues the steps of one call."""

    def __init__(
        self,
        monitor: Monitor,
        queue: WorkQueue,
        queue_call: Callable[[], object],
        new_counts: Callable[[], LaunchCounts],
        pace: Pace,
        *,
        seconds: float,
        is_stateless: bool,
    ) -> None:
        """`seconds` is what the core is expected to need for one call."""
        self._monitor, self._queue, self._queue_call, self._new_counts = monitor, queue, queue_call, new_counts
        self._pace, self._seconds, self._is_stateless = pace, seconds + pace.cooldown, is_stateless
        self._counts: list[LaunchCounts] = []
        self._waiting, self._busy_before = 0, monitor.busy_seconds
        self._steps: list[Step] | None = None  # of every call, once that is certain

    def add(self) -> None:
        queue, (cooldown, _, timeout), round_trips = self._queue, self._pace, self._queue.round_trips
        self._counts.append(self._new_counts())
        self._waiting += 1
        with self._watched():
            queue.start_call(self._counts[-1], is_sample=True)
            if self._steps is not None:
                queue.repeat(self._steps)
            else:
                if cooldown:
                    queue.add(Plain.timed(Command.SLEEP, cooldown))
                if timeout:
                    queue.add(Plain.timed(Command.ALARM, timeout))
                self._queue_call()
                if timeout:
                    queue.add(Plain.timed(Command.ALARM, 0))
                # With no state, the same inputs and nothing read back, the module can only do the same again.
                self._steps = queue.sample if self._is_stateless else None
            if queue.round_trips != round_trips:
                queue.finish()  # or the core's alarm would run on
                self._waiting = 0

    def now(self) -> float:
        return time.monotonic() + self._waiting * self._seconds

    def finish(self) -> list[Counts]:
        with self._watched():
            self._queue.finish()
        counts, self._counts, self._waiting = self._counts, [], 0
        if counts:
            self._seconds = (self._monitor.busy_seconds - self._busy_before) / len(counts)
        self._busy_before = self._monitor.busy_seconds
        return [each.total()._replace(kernels=()) for each in counts]

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """The module may also loop on this machine, where the core's alarm does not see it."""
        cooldown, _, timeout = self._pace
        signal.setitimer(signal.ITIMER_REAL, (timeout + cooldown) * self._waiting + _SPARE_SECONDS if timeout else 0)
        try:
            yield
        except TimeoutError:
            signal.raise_signal(signal.SIGALRM)
            raise
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
