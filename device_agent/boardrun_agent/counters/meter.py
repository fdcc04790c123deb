"""Counts a call on this machine's CPU, in the best way that the machine allows."""

import errno
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from boardrun_agent.counters import Counts, Label, perf_event
from boardrun_agent.counters.clock import clock_hertz

# Clusters are read one after another, so their times differ a little even when nothing was missed.
_WHOLE = 0.999


class Meter:
    """Counts this thread and those that it starts later. Owns the counters' descriptors."""

    def __init__(self) -> None:
        self._descriptors = ExitStack()
        self._cycles: list[int] = []
        self._instructions: list[int] = []
        self._hertz: float | None = None
        try:
            self.label = self._open_counters()
        except OSError as error:
            self.label = self._without_counters(error)

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *_: object) -> None:
        self._descriptors.close()

    def count(self, work: Callable[[], object]) -> Counts:
        return self._read_counters(work) if self._cycles else self._estimate(work)

    def _open_counters(self) -> Label:
        user_only = True
        try:
            self._cycles = self._open("cycles", user_only)
        except OSError as error:
            # A RISC-V PMU without Sscofpmf cannot tell the kernel's cycles from ours.
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
            user_only = False
            self._cycles = self._open("cycles", user_only)
        with suppress(OSError):
            self._instructions = self._open("instructions", user_only)
        return Label("pmu", "call", "" if user_only else "this PMU counts the kernel's cycles too")

    def _open(self, name: str, user_only: bool) -> list[int]:
        descriptors = []
        for event in perf_event.find_events(name):
            descriptors.append(perf_event.open_event(event, user_only=user_only))
            self._descriptors.callback(os.close, descriptors[-1])
        if not descriptors:
            raise OSError(errno.ENOENT, f"a cluster of cores cannot count {name}")
        return descriptors

    def _without_counters(self, error: OSError) -> Label:
        if error.errno in (errno.EACCES, errno.EPERM):
            reason = "this user may not read the counters; on the device, run: sudo sysctl kernel.perf_event_paranoid=1"
        elif error.errno == errno.ENOENT:
            reason = "the kernel has no cycle counter (PMU); use a board, or a virtual machine, that exposes one"
        else:
            reason = f"perf_event_open failed ({error.strerror}); use a kernel with CONFIG_PERF_EVENTS"
        self._hertz = clock_hertz()
        if self._hertz is None:
            return Label("unavailable", "call", reason)
        return Label("estimated", "call", f"CPU time at {self._hertz / 1e9:.2f} GHz, because {reason}")

    def _read_counters(self, work: Callable[[], object]) -> Counts:
        # Raw bytes now, and arithmetic later: whatever happens between two reads is counted.
        read, size, clock = os.read, perf_event.READING_BYTES, time.perf_counter_ns
        descriptors = self._instructions + self._cycles
        before = [read(descriptor, size) for descriptor in descriptors]
        started = clock()
        work()
        ended = clock()
        after = [read(descriptor, size) for descriptor in descriptors]
        usecs, split = (ended - started) / 1e3, len(self._instructions)
        cycles, share = perf_event.difference(before[split:], after[split:])
        if share < _WHOLE or not cycles:
            note = (
                f"the cycle counter read {cycles} and ran for {share:.1%} of the call; "
                "stop other users of the counters, such as perf"
            )
            return Counts(None, None, usecs, Label("unavailable", "call", note))
        instructions, share = perf_event.difference(before[:split], after[:split]) if split else (0, 0.0)
        return Counts(cycles, instructions if instructions and share >= _WHOLE else None, usecs, self.label)

    def _estimate(self, work: Callable[[], object]) -> Counts:
        cpu_started, started = time.process_time_ns(), time.perf_counter_ns()
        work()
        ended, cpu_ended = time.perf_counter_ns(), time.process_time_ns()
        cycles = max(round((cpu_ended - cpu_started) * self._hertz / 1e9), 1) if self._hertz else None
        return Counts(cycles, None, (ended - started) / 1e3, self.label)
