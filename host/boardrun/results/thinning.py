"""Drops samples from saved cases, where a file would otherwise pass its limit."""

import json
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any


def fair_share(sizes: Sequence[int], room: int) -> int:
    """The largest size that a case may keep, so that all fit in that room."""
    for index, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - index) > room:
            return room // (len(sizes) - index)
        room -= size
    return max(sizes, default=0)


def thinned(text: str, most_bytes: int) -> str:
    """Of one case's JSON. One sample of each load always stays, and the statistics remain those of all."""
    if len(text) <= most_bytes or not (benchmark := (case := json.loads(text))["benchmark"]):
        return text
    samples, loads = benchmark["samples"], benchmark.get("loads", ())
    groups = [samples[start:end] for start, end in pairwise(accumulate(loads or [len(samples)], initial=0))]
    benchmark["thinned_from"] = benchmark.get("thinned_from") or len(samples)
    kept = len(samples)
    while len(text) > most_bytes and kept > len(groups):
        each = max(min(kept * most_bytes // len(text), kept - 1) // len(groups), 1)
        parts = [_evenly_by_rank(group, each) for group in groups]
        benchmark["samples"] = [sample for part in parts for sample in part]
        benchmark["loads"] = [len(part) for part in parts] if loads else []
        text, kept = json.dumps(case), len(benchmark["samples"])
    return text


def _evenly_by_rank(samples: Sequence[Any], count: int) -> list[Any]:
    """So the median and the spread stay. They remain in the order of their runs."""
    ranked = sorted(range(len(samples)), key=lambda at: (samples[at]["cycles"] or 0, samples[at]["usecs"]))
    chosen = {ranked[(2 * step + 1) * len(samples) // (2 * count)] for step in range(count)}
    return [samples[at] for at in sorted(chosen)]
