"""What a monitor's counts are, and their sum over the kernels of one call."""

import errno
import os
from collections import defaultdict

from boardrun_agent.counters import Counts, KernelCounts, Label, doctor
from boardrun_agent.machine_code import COUNT_DOWN
from boardrun_agent.offload.monitor import Counting, Monitor, Ran
from boardrun_proto.core import Core

_SCOPE = "kernels"
_TURNS = 1_000_000
_TOLERANCE = 0.02  # on Linux, reading the counters and interrupts add some thousands


def choose_label(monitor: Monitor, core: Core) -> Label:
    hello, is_emulated = monitor.hello, core.is_bare or core.is_qemu
    if hello.counter_error:
        reason = _explain(hello.counter_error, core)
        if is_emulated or not core.clock_hertz:
            return Label("unavailable", _SCOPE, reason)
        return Label("estimated", _SCOPE, f"CPU time at {core.clock_hertz / 1e9:.2f} GHz, because {reason}")
    note = "this PMU counts the operating system's cycles too" if hello.counting & Counting.KERNEL_TOO else ""
    if not is_emulated:
        return Label("pmu", _SCOPE, note)
    loop = monitor.place_code(COUNT_DOWN[core.arch])
    cycles = min(monitor.call(loop, (_TURNS, 0)).cycles for _ in range(3))
    if abs(cycles - 2 * _TURNS) > _TOLERANCE * 2 * _TURNS:
        fault = f"this QEMU machine counted {cycles} cycles for {2 * _TURNS} instructions"
        return Label("unavailable", _SCOPE, f"{fault}; start QEMU with -accel tcg -icount shift=0 -smp 1")
    return Label("emulated", _SCOPE, note)


def _explain(error: int, core: Core) -> str:
    if error in (errno.EACCES, errno.EPERM):
        # Level 2 is enough only for a PMU that can leave out the kernel's cycles.
        return doctor.ask_for_level(2 if "sscofpmf" in core.cpuinfo else 1)
    return f"the board's kernel offers no cycle counter ({os.strerror(error)}); use one with a PMU driver"


class Tally:
    def __init__(self, label: Label, core: Core, counting: int) -> None:
        self._label, self._hertz = label, core.clock_hertz
        self._has_instructions = bool(counting & Counting.INSTRUCTIONS)
        self._launches: dict[str, list[Ran]] = defaultdict(list)

    def add(self, kernel: str, ran: Ran) -> None:
        self._launches[kernel].append(ran)

    def total(self) -> Counts:
        everything = [ran for launches in self._launches.values() for ran in launches]
        label = self._label
        if label.source != "unavailable" and not all(ran.is_whole and ran.cycles for ran in everything):
            remedy = "stop other users of the counters; on a board with two kinds of core, take one kind offline"
            label = Label("unavailable", _SCOPE, f"the cycle counter missed part of the call; {remedy}")
        if not everything:
            label = label._replace(note="no kernel ran, and IREE's own copies and fills are not counted")
        kernels = [KernelCounts(name, len(runs), *self._sum(runs, label)) for name, runs in self._launches.items()]
        return Counts(*self._sum(everything, label), label, tuple(kernels))

    def _sum(self, launches: list[Ran], label: Label) -> tuple[int | None, int | None, float]:
        usecs = sum(ran.nanoseconds for ran in launches) / 1e3
        if label.source == "unavailable":
            return None, None, usecs
        if label.source == "estimated":
            return sum(round(ran.cycles * (self._hertz or 0) / 1e9) for ran in launches), None, usecs
        instructions = sum(ran.instructions for ran in launches) if self._has_instructions else None
        return sum(ran.cycles for ran in launches), instructions, usecs
