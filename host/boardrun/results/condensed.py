"""A benchmark without its samples, so that thousands can be compared and reported in little memory."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

from boardrun.results.benchmark import Benchmark, Sample, count_quantile, quantile
from boardrun.results.intervals import Estimate, estimate
from boardrun.results.results_file import Case


@dataclass(frozen=True)
class Condensed(Benchmark):
    """Its only sample is the median."""

    _: KW_ONLY
    runs: int
    cost: Estimate  # of the cycles, or of the usecs where no sample has cycles


def condensed(benchmark: Benchmark) -> Condensed:
    if isinstance(benchmark, Condensed):
        return benchmark
    samples = benchmark.samples
    return from_columns(
        benchmark, [s.cycles for s in samples], [s.instructions for s in samples], [s.usecs for s in samples]
    )


def from_columns(
    benchmark: Benchmark, cycles: Sequence[int | None], instructions: Sequence[int | None], usecs: Sequence[float]
) -> Condensed:
    """These stand for its samples."""
    median = Sample(count_quantile(cycles, 0.5), count_quantile(instructions, 0.5), quantile(sorted(usecs), 0.5))
    cost = estimate(usecs if median.cycles is None else cycles, benchmark.loads, is_exact=benchmark.is_exact)
    kept: dict[str, Any] = {field.name: getattr(benchmark, field.name) for field in fields(Benchmark)}
    kept["samples"] = (median,)
    return Condensed(**kept, runs=benchmark.thinned_from or len(usecs), cost=cost)


def condensed_case(case: Case) -> Case:
    return replace(case, benchmark=condensed(case.benchmark)) if case.benchmark else case
