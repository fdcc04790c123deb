"""Counts, and what they are counts of."""

from collections.abc import Callable
from typing import NamedTuple, Protocol


class Label(NamedTuple):
    source: str  # "pmu", "emulated", "estimated" or "unavailable"
    scope: str  # "call", "kernels" or "process"
    note: str = ""  # the reason for a lesser source, and its remedy


class KernelCounts(NamedTuple):
    name: str
    launches: int
    cycles: int | None
    instructions: int | None
    usecs: float


class Counts(NamedTuple):
    cycles: int | None
    instructions: int | None
    usecs: float
    label: Label
    kernels: tuple[KernelCounts, ...] = ()


class Counter(Protocol):
    def count(self, work: Callable[[], object]) -> Counts:
        """Calls `work`, and returns what it cost."""
