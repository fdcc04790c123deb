"""One benchmark from several loads of a model, because each load has a luck of its own that its samples cannot show."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from boardrun.client.device_info import has_exact_counts
from boardrun.client.measurements import with_warnings
from boardrun.client.model import Model, benchmark_quietly, loaded_of
from boardrun.results.benchmark import Benchmark, sample_quantile
from boardrun_proto.benchmarking import time_limit

_LOADS = 10
# Without `runs`, together these come to what one load's benchmark would take by itself.
_MOST_RUNS_OF_A_LOAD, _SECONDS_OF_A_LOAD = 1000, 0.1


def benchmark_fresh_loads(
    model: Model, inputs: Sequence[Any], *, runs: int | None = None, max_seconds: float | None = None, **options: Any
) -> Benchmark:
    """Takes the options of `Model.benchmark`, whose `runs` and `max_seconds` are the totals. It resets the model."""
    info = loaded_of(model).origin.info
    is_exact = has_exact_counts(info)
    if is_exact or info.engine == "tools" or (runs or 0) > info.limits["max_runs"]:  # each call of `tools` is a load
        return model.benchmark(*inputs, runs=runs, max_seconds=max_seconds, **options)
    measure = partial(benchmark_quietly, model, inputs, **options)
    left, window = time_limit(runs, max_seconds), math.inf
    if total := runs or _LOADS * info.emulated:
        counts = [(total + index) // _LOADS for index in reversed(range(_LOADS))][:total]
    else:  # the agent gives half of a window to the warm-up
        counts, window, started = [_MOST_RUNS_OF_A_LOAD] * _LOADS, 2 * _SECONDS_OF_A_LOAD, time.monotonic()
        if options.get("warmup"):
            measure(runs=1, max_seconds=left)
            window += 2 * (time.monotonic() - started)
    parts: list[Benchmark] = []
    for count in counts:
        if left <= 0:
            break
        if parts:
            model.reset()
        started, seconds = time.monotonic(), min(left, window)
        parts.append(part := measure(runs=count, max_seconds=seconds if seconds < math.inf else None))
        # The limit is in the device's time, and an emulator's is not this host's.
        left -= (count + 1) * part.median.usecs / 1e6 if info.emulated else time.monotonic() - started
    return with_warnings(_joined(parts), info.cores, runs or 0)


def _joined(parts: Sequence[Benchmark]) -> Benchmark:
    first, last = parts[0], parts[-1]
    busy = [part.conditions.busy_cores for part in parts if part.conditions.busy_cores is not None]
    peaks = [part.peak_memory_bytes for part in parts if part.peak_memory_bytes is not None]
    return replace(
        first,
        samples=tuple(sample for part in parts for sample in part.samples),
        loads=tuple(len(part.samples) for part in parts),
        conditions=replace(
            first.conditions, after=last.conditions.after, busy_cores=statistics.fmean(busy) if busy else None
        ),
        empty_call=sample_quantile([part.empty_call for part in parts if part.empty_call], 0.5),
        peak_memory_bytes=max(peaks, default=None),
        warnings=max((part.warnings for part in parts), key=len),
    )
