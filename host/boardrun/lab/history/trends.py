"""Finds the steps and the creep in one case's costs.

The usual libraries fit levels, so they cut a slow slope into false steps, and they take one bad night for a change.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
LASTING_RUNS = 3
_LEAST_NOISE = 5e-4  # for exact counts, which have none
_PRICE = 4  # of a piece or a slope, in variances of the noise times the logarithm of the number of runs
_FEWEST_RUNS_OF_A_SLOPE = 8
_MEDIAN_STEP = 0.6745 * math.sqrt(2)  # between two draws of normal noise


@dataclass(frozen=True)
class Trend:
    """All in logarithms of the cost."""

    level: Floats  # at each run
    noise: float  # the standard deviation from run to run
    steps: dict[int, float]  # by the first run after each
    creep: float  # all of the level's change that is no step


def find_trend(logs: Floats, least_step: float) -> Trend:
    """Fits straight pieces. Where two do not meet, by more than `least_step`, that is a step."""
    count = len(logs)
    if count < 2 * LASTING_RUNS - 2:
        return Trend(np.full(count, np.median(logs)), _noise(logs), {}, 0.0)
    noise = _noise(logs)
    scale = max(noise, _LEAST_NOISE)
    doubt = 1 + (20 / count) ** 2  # a few runs often understate their noise
    values = _without_spikes(logs, scale) - logs[0]
    price = _PRICE * doubt * scale**2 * math.log(max(count, 30))
    edges = _cheapest_edges(values, price)
    pieces = [_fit(values[start:end], price) for start, end in pairwise(edges)]
    steps = {}
    for edge, before, after in zip(edges[1:], pieces, pieces[1:], strict=False):
        jump = float(after[0] - before[-1])
        if abs(jump) > max(least_step, 3 * noise * math.sqrt(1 / len(before) + 1 / len(after))):
            steps[edge] = jump
    level = np.concatenate(pieces)
    return Trend(level + logs[0], noise, steps, float(level[-1] - level[0]) - sum(steps.values()))


def _noise(logs: Floats) -> float:
    """From differences, which steps and slopes hardly affect. Also at a distance, as neighbours may be alike."""
    gaps = [logs[lag:] - logs[:-lag] for lag in (1, 3) if len(logs) > (1 if lag == 1 else 20)]
    return max((float(np.median(np.abs(gap - np.median(gap)))) / _MEDIAN_STEP for gap in gaps), default=0.0)


def _without_spikes(logs: Floats, noise: float) -> Floats:
    """A level that does not last is replaced by its neighbours'."""
    width = min(2 * LASTING_RUNS - 1, len(logs) - 1 | 1)
    medians = np.sort(np.lib.stride_tricks.sliding_window_view(logs, width), axis=1)[:, width // 2]
    usual = np.pad(medians, width // 2, mode="edge")
    return np.where(np.abs(logs - usual) > 3 * noise, usual, logs)


def _cheapest_edges(values: Floats, price: float) -> list[int]:
    """Of the pieces whose squared errors and prices have the least sum. It tries every way, by dynamic programming."""
    count = len(values)
    runs = np.arange(len(values) + 1.0)
    sums, moments, squares = (np.append(0, np.cumsum(each)) for each in (values, values * runs[:-1], values**2))
    lengths = np.maximum(runs[::-1], 1)  # its tail suits the pieces that end anywhere
    slope_weights = np.where(lengths >= _FEWEST_RUNS_OF_A_SLOPE, 12 / np.maximum(lengths**3 - lengths, 1), 0)
    least = np.append(0, np.full(count, np.inf))
    starts = [0] * (count + 1)
    for end in range(LASTING_RUNS, count + 1):
        tried = slice(end - LASTING_RUNS + 1)
        tail = slice(count - end, count - LASTING_RUNS + 1)
        total = sums[end] - sums[tried]
        tilt = moments[end] - moments[tried] - total * (runs[tried] + (end - 1)) / 2
        gain = np.maximum(tilt * tilt * slope_weights[tail] - price, 0)
        costs = least[tried] - squares[tried] - total * total / lengths[tail] - gain
        starts[end] = start = int(costs.argmin())
        least[end] = costs[start] + squares[end] + price
    edges = [count]
    while edges[0]:
        edges.insert(0, starts[edges[0]])
    return edges


def _fit(values: Floats, price: float) -> Floats:
    """A line if its slope is worth the price, and else a level."""
    offsets = np.arange(len(values)) - (len(values) - 1) / 2
    tilt = float(offsets @ values)
    spread = float(offsets @ offsets)
    is_sloped = len(values) >= _FEWEST_RUNS_OF_A_SLOPE and tilt**2 / spread > price
    return np.asarray(values.mean() + offsets * (tilt / spread if is_sloped else 0))
