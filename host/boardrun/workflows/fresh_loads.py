"""One benchmark from several loads of a model, because each load has a luck of its own that its samples cannot show."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from boardrun.client.measurements import with_warnings
from boardrun.client.model import Model, benchmark_quietly, loaded_of
from boardrun.results.benchmark import Benchmark, sample_quantile
from boardrun.results.comparison import default_threshold
from boardrun.results.intervals import BLOCKS
from boardrun.transport.device_info import has_exact_counts
from boardrun_proto.benchmarking import SHORTEST_SECONDS, time_limit

# The noise lies between loads, so time is better spent on more loads than on more samples of one.
_MOST_RUNS_OF_A_LOAD = 100
_SECONDS_OF_A_LOAD = 0.2  # the agent gives half of this to the warm-up
# A timed benchmark lasts at least this long, or all of it could fall into one slow spell of the machine.
_FEWEST_TIMED_SECONDS = 2.0
# The margins of two benchmarks then take up half of the threshold, which leaves the other half for a real change.
_MARGIN_PER_THRESHOLD = 0.25

# Benchmarks a fresh load. It takes the most runs and the most seconds.
MeasureLoad = Callable[[int, float], Benchmark]


def benchmark_fresh_loads(
    model: Model,
    inputs: Sequence[Any],
    *,
    runs: int | None = None,
    max_seconds: float | None = None,
    threshold: float | None = None,
    **options: Any,
) -> Benchmark:
    """Takes the options of `Model.benchmark`, whose `runs` and `max_seconds` are the totals. It resets the model.

    Without `runs`, it adds loads until its time is up, or its margin is small enough for a comparison to be held
    against `threshold`. That is in percent, and by default it is the usual one for the device's kind of count.
    """
    info = loaded_of(model).origin.info
    if has_exact_counts(info) or (runs or 0) > info.limits["max_runs"]:
        return model.benchmark(*inputs, runs=runs, max_seconds=max_seconds, **options)
    is_fresh = True

    def measure(most_runs: int, seconds: float) -> Benchmark:
        nonlocal is_fresh
        if not is_fresh:
            model.reset()
        is_fresh = False
        limit = seconds if seconds < math.inf else None
        return benchmark_quietly(model, inputs, runs=most_runs, max_seconds=limit, **options)

    budget = _Budget(time_limit(runs, max_seconds), is_emulated=info.emulated)
    is_each_call_a_load = info.engine == "tools"
    if runs:
        counts = [runs] if is_each_call_a_load else _shared_out(runs)
        benchmark = _joined(list(budget.spend(measure, counts, math.inf)))
    elif is_each_call_a_load:
        benchmark = _until_steady(measure, budget, [BLOCKS], math.inf, threshold)
    elif info.emulated:
        benchmark = _until_steady(measure, budget, [1] * BLOCKS, math.inf, threshold)
    else:
        window = _SECONDS_OF_A_LOAD
        if options.get("warmup"):  # a load's window must have room for the warm-up that the user asked for
            started = time.monotonic()
            measure(1, budget.seconds_left)
            window += 2 * (time.monotonic() - started)
        benchmark = _until_steady(measure, budget, [_MOST_RUNS_OF_A_LOAD] * BLOCKS, window, threshold)
    return with_warnings(benchmark, info.cores, runs or 0)


class _Budget:
    """The time that a benchmark has left. It is the device's time, and an emulator's is not this host's."""

    def __init__(self, seconds: float, *, is_emulated: bool) -> None:
        self.limit = seconds
        self.seconds_left = seconds
        self._is_emulated = is_emulated

    def spend(self, measure: MeasureLoad, counts: Sequence[int], window: float) -> Iterator[Benchmark]:
        """Measures a load for each count of runs, each for at most `window` seconds, while there is time."""
        for count in counts:
            if self.seconds_left <= 0:
                return
            started = time.monotonic()
            part = measure(count, min(self.seconds_left, window))
            if self._is_emulated:
                self.seconds_left -= (count + 1) * part.median.usecs / 1e6
            else:
                self.seconds_left -= time.monotonic() - started
            if self.seconds_left < SHORTEST_SECONDS:
                self.seconds_left = 0
            yield part


def _shared_out(runs: int) -> list[int]:
    """Returns how many of the runs each load makes."""
    loads = min(runs, BLOCKS)
    each, rest = divmod(runs, loads)
    return [each + 1] * rest + [each] * (loads - rest)


def _until_steady(
    measure: MeasureLoad, budget: _Budget, counts: Sequence[int], window: float, threshold: float | None
) -> Benchmark:
    """Measures in rounds, each of which has a load for each count of runs."""
    started = time.monotonic()
    parts: list[Benchmark] = []
    while True:
        parts += budget.spend(measure, counts, window)
        benchmark = _joined(parts)
        if benchmark.is_timed and benchmark.conditions.emulated:  # an emulator's times mean nothing, however steady
            return benchmark
        elapsed = time.monotonic() - started
        margin = benchmark.cost.margin_percent
        wanted = _MARGIN_PER_THRESHOLD * (default_threshold(benchmark) if threshold is None else threshold)
        is_steady = margin <= wanted
        is_long_enough = elapsed >= _FEWEST_TIMED_SECONDS or not benchmark.is_timed
        # This host's time counts too, since very many loads fit into ten seconds of an emulator's.
        is_time_up = budget.seconds_left <= 0 or elapsed >= budget.limit
        if is_steady and (is_long_enough or is_time_up):
            return benchmark
        if is_time_up:
            return _with_margin_warning(benchmark, margin, wanted)


def _with_margin_warning(benchmark: Benchmark, margin: float, wanted: float) -> Benchmark:
    if margin == math.inf:
        warning = (
            "time ran out before the noise could be measured, so a comparison cannot judge this; raise max_seconds"
        )
    else:
        warning = (
            f"time ran out with a margin of {margin:.1f}%, where a comparison wants {wanted:.2g}%; "
            "stop other programs, or raise max_seconds"
        )
    return replace(benchmark, warnings=(*benchmark.warnings, warning))


def _joined(parts: Sequence[Benchmark]) -> Benchmark:
    first, last = parts[0], parts[-1]
    busy = [part.conditions.busy_cores for part in parts if part.conditions.busy_cores is not None]
    peaks = [part.peak_memory_bytes for part in parts if part.peak_memory_bytes is not None]
    return replace(
        first,
        samples=tuple(sample for part in parts for sample in part.samples),
        loads=() if first.conditions.engine == "tools" else tuple(len(part.samples) for part in parts),
        conditions=replace(
            first.conditions, after=last.conditions.after, busy_cores=statistics.fmean(busy) if busy else None
        ),
        empty_call=sample_quantile([part.empty_call for part in parts if part.empty_call], 0.5),
        peak_memory_bytes=max(peaks, default=None),
        warnings=max((part.warnings for part in parts), key=len),
    )
