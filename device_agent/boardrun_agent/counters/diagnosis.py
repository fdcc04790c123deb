"""Why a counter did not open, what would fix that, and what stands in for it."""

import errno
import platform
from pathlib import Path

from boardrun_agent.counters import Label, perf_event
from boardrun_agent.util.cpu import cpuinfo
from boardrun_agent.util.kernel_files import number, read_text

PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")
_NO_PMU = "the kernel has no cycle counter (PMU); use a board, or a virtual machine, that exposes one"
_REMEDIES = {
    errno.ENOSYS: "use a kernel with CONFIG_PERF_EVENTS",
    errno.EMFILE: "count fewer events or threads, or raise the agent's limit of open files (ulimit -n)",
    errno.EBUSY: "stop the program that has the counters to itself",
}


def explain(error: OSError, *, user_only: bool) -> str:
    """`user_only` tells whether the refused event left out the kernel's cycles."""
    if error.errno == errno.ENOENT:
        return _NO_PMU
    if error.errno not in (errno.EACCES, errno.EPERM):
        remedy = _REMEDIES.get(error.errno or 0, "this CPU or its driver does not support the event")
        return f"perf_event_open failed ({error.strerror}); {remedy}"
    # Permission is checked first, so it hides these two causes, which the sysctl would not cure.
    if perf_event.PMUS.is_dir() and not ((perf_event.PMUS / "cpu").exists() or any(perf_event.PMUS.glob("*/cpus"))):
        return _NO_PMU
    level = 2 if user_only and _can_exclude_kernel() else 1
    if (present := number(read_text(PARANOID))) is not None and present <= level:
        return "a container or a security policy forbids perf_event_open; give the agent CAP_PERFMON there"
    return ask_for_level(level)


def label_without_counter(scope: str, reason: str, clock_hertz: float | None) -> Label:
    """With a clock rate, cycles are estimated from CPU time."""
    if not clock_hertz:
        return Label("unavailable", scope, reason)
    return Label("estimated", scope, f"CPU time at {clock_hertz / 1e9:.2f} GHz, because {reason}")


def ask_for_level(level: int) -> str:
    return f"this user may not read the counters; on the device, run: sudo sysctl -w kernel.perf_event_paranoid={level}"


def _can_exclude_kernel() -> bool:
    return platform.machine() != "riscv64" or all("sscofpmf" in isa for isa in cpuinfo("isa"))
