"""A benchmark's calls, which the core makes back to back while nothing crosses the link."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from boardrun_agent.counters import Counts
from boardrun_agent.engines import Pace
from boardrun_agent.engines.offload.counting import LaunchCounts
from boardrun_agent.engines.offload.monitor_client import Monitor
from boardrun_agent.engines.offload.steps import Plain, Step
from boardrun_agent.engines.offload.work_queue import WorkQueue
from boardrun_proto.monitor import Command

_SPARE_SECONDS = 5  # of this machine's alarm, after the core's own; and for each sweep of the caches
_LONGEST_ALARM_SECONDS = 10**8  # setitimer overflows far above it


class QueuedCalls:
    """See Batch. `queue_call` runs the module here, which queues the steps of one call.

    Its argument is for the moment when the inputs and the caches are ready.
    """

    def __init__(
        self,
        monitor: Monitor,
        queue: WorkQueue,
        queue_call: Callable[[Callable[[], None]], object],
        new_counts: Callable[[], LaunchCounts],
        pace: Pace,
        *,
        seconds: float,
        is_stateless: bool,
    ) -> None:
        """`seconds` is what the core is expected to need for one call."""
        self._monitor = monitor
        self._queue = queue
        self._queue_call = queue_call
        self._new_counts = new_counts
        self._pace = pace
        self._seconds = seconds + pace.cooldown
        self._is_stateless = is_stateless
        self._counts: list[LaunchCounts] = []
        self._waiting = 0
        self._made = 0
        self._busy_before = monitor.busy_seconds
        self._steps: list[Step] | None = None  # of every call, once that is certain

    def add(self) -> None:
        queue = self._queue
        pace = self._pace
        sends = self._monitor.sends
        self._counts.append(self._new_counts())
        self._waiting += 1
        with self._watched():
            queue.start_call(self._counts[-1], is_sample=True)
            if self._steps is not None:
                queue.repeat(self._steps)
            else:
                if pace.cooldown:
                    queue.add(Plain.timed(Command.SLEEP, pace.cooldown))
                self._queue_call(partial(self._set_alarm, pace.timeout))
                self._set_alarm(0)
                # With no state, the same inputs and nothing read back, the module can only do the same again.
                self._steps = queue.sample if self._is_stateless else None
        # With state, a call may cost more than the one before. A queued one cannot be taken back.
        may_be_late = pace.has_deadline and not self._is_stateless and self._waiting > self._made
        if may_be_late or self._monitor.sends != sends:  # or the core's alarm would run on
            self._make_calls()

    def now(self) -> float:
        return time.monotonic() + self._waiting * self._seconds

    def finish(self) -> list[Counts]:
        self._make_calls()
        counts = self._counts
        self._counts = []
        return [each.total()._replace(kernels=()) for each in counts]

    def _make_calls(self) -> None:
        with self._watched():
            self._queue.finish()
        if self._waiting:
            self._seconds = (self._monitor.busy_seconds - self._busy_before) / self._waiting
        self._made += self._waiting
        self._waiting = 0
        self._busy_before = self._monitor.busy_seconds

    def _set_alarm(self, seconds: float | None) -> None:
        if self._pace.timeout:
            self._queue.add(Plain.timed(Command.ALARM, seconds or 0))

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """The module may also loop on this machine, where the core's alarm does not see it."""
        if (pace := self._pace).timeout:
            each = pace.timeout + pace.cooldown + pace.cold * _SPARE_SECONDS
            signal.setitimer(signal.ITIMER_REAL, min(each * self._waiting + _SPARE_SECONDS, _LONGEST_ALARM_SECONDS))
        try:
            yield
        except TimeoutError:
            signal.raise_signal(signal.SIGALRM)
            raise
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
