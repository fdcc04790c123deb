"""The CPU's clock rate, for estimates."""

import contextlib
import os
from pathlib import Path

from boardrun_agent.util.cpu import cpuinfo


def clock_hertz() -> float | None:
    """The highest rate of the cores that this process may use: a busy core runs near it."""
    with contextlib.suppress(OSError, ValueError):
        files = [Path(f"/sys/devices/system/cpu/cpu{n}/cpufreq/scaling_max_freq") for n in os.sched_getaffinity(0)]
        return max(1e3 * int(file.read_text()) for file in files)
    return max((1e6 * float(rate) for rate in cpuinfo("cpu MHz")), default=None) or None
