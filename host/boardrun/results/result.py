"""What a call returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

TRUE_SOURCES = ("pmu", "simulated")  # whose cycles are a core's own


def is_counted_by_kernel(cycle_source: str, cycle_scope: str) -> bool:
    """Whether an emulator or RTL counts each kernel, so that one call tells what it costs, or very nearly."""
    return cycle_source in ("emulated", "simulated") and cycle_scope == "kernels"


@dataclass(frozen=True)
class Kernel:
    """The sums over all launches of one kernel."""

    name: str
    launches: int
    cycles: int | None
    instructions: int | None
    usecs: float
    share: float
    """Of all the kernels' cycles, or of their time where there are none."""
    layers: tuple[str, ...] = ()
    """The names of the source's layers that it computes."""


@dataclass(frozen=True, eq=False)
class Result:
    """The outputs of one call, and what it cost on the device."""

    outputs: list[Any] = field(repr=False)
    """Arrays that the caller owns, or DeviceTensors after `keep_outputs=True`."""
    cycles: int | None
    instructions: int | None
    usecs: float
    """Wall time on the device."""
    cycle_source: str
    """"pmu", "simulated", "emulated", "estimated" or "unavailable". Counts of different sources do not compare."""
    cycle_scope: str
    """"call", "kernels" or "process". Counts of different scopes do not compare."""
    cycle_note: str = field(repr=False)
    """Why the count is not from hardware counters, and the remedy."""
    kernels: tuple[Kernel, ...] = field(repr=False)
    """With the scope "kernels": the parts of the count, the costliest first. Otherwise empty."""


def kernel_rows(
    sums: Sequence[tuple[str, int, int | None, int | None, float]], layers: Callable[[str], tuple[str, ...]]
) -> tuple[Kernel, ...]:
    costs = [usecs if cycles is None else cycles for _, _, cycles, _, usecs in sums]
    total = sum(costs) or 1
    kernels = (Kernel(*fields, cost / total, layers(fields[0])) for fields, cost in zip(sums, costs, strict=True))
    return tuple(sorted(kernels, key=lambda kernel: -kernel.share))
