"""What a benchmark found. These dataclasses are also the format of saved results, so fields are only added."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from boardrun.results.footprint import Footprint
from boardrun.results.result import TRUE_SOURCES, is_counted_by_kernel


@dataclass(frozen=True)
class Sample:
    """The cost of one call, or one statistic of each kind of cost."""

    cycles: int | None
    instructions: int | None
    usecs: float
    events: Mapping[str, int | None] = field(default_factory=dict)
    """None for an event that was not counted for the whole call."""


@dataclass(frozen=True)
class Readings:
    """The state of a device at one moment. None where it does not say."""

    governor: str | None = None
    hertz: float | None = None
    celsius: float | None = None
    load: float | None = None
    """The load average of the last minute."""
    throttled: bool | None = None


@dataclass(frozen=True)
class Conditions:
    arch: str
    cpu: str
    features: tuple[str, ...]
    vector_bits: int
    engine: str
    emulated: bool
    versions: Mapping[str, str]
    module_sha256: str
    compile_flags: tuple[str, ...] | None
    """None for a module that was compiled elsewhere."""
    inputs: tuple[str, ...]
    """Their types, such as "float32[1, 3]"."""
    threads: int
    time: str
    """In ISO 8601, by the host's clock."""
    cpus: tuple[int, ...] = ()
    cold: bool = False
    cooldown: float = 0.0
    before: Readings = Readings()
    after: Readings = Readings()
    busy_cores: float | None = None
    """How many cores other programs kept busy meanwhile."""
    defaults_version: int | None = None
    """It rises when boardrun compiles the same source and flags to another module. None for a module from elsewhere."""
    kernels: str | None = None
    """Whose kernels and defaults it was compiled with: "auto" or "iree". None for a module from elsewhere."""
    compiler: str | None = None
    """Identifies the build of iree-compile. None if that is unknown."""


@dataclass(frozen=True)
class Benchmark:
    """Repeated calls of one function. Counts of different sources or scopes do not compare."""

    function: str
    samples: tuple[Sample, ...] = field(repr=False)
    cycle_source: str
    cycle_scope: str
    cycle_note: str = field(repr=False)
    conditions: Conditions = field(repr=False)
    load_usecs: float | None = None
    first_call_usecs: float | None = None
    peak_memory_bytes: int | None = None
    empty_call: Sample | None = field(default=None, repr=False)
    """What measuring a call that does nothing gives. It is part of every sample."""
    warnings: tuple[str, ...] = ()
    footprint: Footprint | None = None
    layer_cycles: Mapping[str, int] = field(default_factory=dict, repr=False)
    """From `bench` and suites on an exact core: the cycles of each row of a profile, by "name (operator)"."""
    loads: tuple[int, ...] = field(default=(), repr=False)
    """From `bench` and suites on a noisy device: how many of the samples came from each fresh load, in order."""
    thinned_from: int | None = field(default=None, repr=False)
    """In a file that would have been too large: how many samples there were."""

    @property
    def is_exact(self) -> bool:
        """Whether the same call always gives the same count."""
        return counts_exactly(self.cycle_source, self.cycle_scope, self.conditions.cpu, self.conditions.versions)

    @property
    def is_timed(self) -> bool:
        """Whether its cost comes from a clock, and so follows the device's speed and its other work."""
        return self.cycle_source in ("estimated", "unavailable")

    @property
    def median(self) -> Sample:
        return sample_quantile(self.samples, 0.5)

    @property
    def p90(self) -> Sample:
        return sample_quantile(self.samples, 0.9)

    @property
    def p99(self) -> Sample:
        return sample_quantile(self.samples, 0.99)

    @property
    def spread(self) -> float:
        """The interquartile range as a share of the median: of the cycles, else of the times."""
        cycles: list[float] = [sample.cycles for sample in self.samples if sample.cycles is not None]
        values = sorted(cycles or [sample.usecs for sample in self.samples])
        middle = quantile(values, 0.5)
        return (quantile(values, 0.75) - quantile(values, 0.25)) / middle if middle else 0.0

    @property
    def instructions_per_cycle(self) -> float | None:
        """Only from hardware counters or RTL: an emulator's is 1 by definition."""
        ratios = [s.instructions / s.cycles for s in self.samples if s.instructions and s.cycles]
        return statistics.median(ratios) if ratios and self.cycle_source in TRUE_SOURCES else None


def counts_exactly(cycle_source: str, cycle_scope: str, cpu: str, versions: Mapping[str, str]) -> bool:
    """Under Linux, even an emulator's count includes interrupts and page faults."""
    has_linux = "kernel" in versions and not cpu.endswith("emulated")  # QEMU's bare cores list the host's kernel
    return is_counted_by_kernel(cycle_source, cycle_scope) and (cycle_source == "simulated" or not has_linux)


def sample_quantile(samples: Sequence[Sample], share: float) -> Sample:
    return Sample(
        count_quantile([sample.cycles for sample in samples], share),
        count_quantile([sample.instructions for sample in samples], share),
        quantile(sorted(sample.usecs for sample in samples), share),
        {name: count_quantile([sample.events.get(name) for sample in samples], share) for name in samples[0].events},
    )


def count_quantile(counts: Sequence[int | None], share: float) -> int | None:
    known = sorted(count for count in counts if count is not None)
    return round(quantile(known, share)) if known else None


def quantile(ordered: Sequence[float], share: float) -> float:
    """Interpolates between the two nearest, as NumPy does."""
    position = share * (len(ordered) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)
