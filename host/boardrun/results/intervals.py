"""A 95% confidence interval for the ratio of two medians, from samples that may depend on their neighbours."""

import math
import statistics
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

_MOST_BLOCKS = 10
# The 97.5th percentile of Student's t, by degrees of freedom.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}
_T99 = {1: 63.657, 2: 9.925, 3: 5.841, 4: 4.604, 5: 4.032, 6: 3.707, 7: 3.499, 8: 3.355, 9: 3.250}
_NORMAL = 1.96
_WILD = 0.2  # in logarithms: a load that is further from the others was disturbed
# A median varies this much more than a mean, for normal noise.
_MEDIAN_PENALTY = math.sqrt(math.pi / 2)


class Estimate(NamedTuple):
    median: float
    margin: float | None  # of its logarithm; None if the samples cannot show their noise
    samples: int


def estimate(samples: Sequence[float | None], loads: Sequence[int], *, is_exact: bool) -> Estimate:
    """The samples are in the order of their runs, and `loads` says how many came from each load, if that is known."""
    values = [value for value in samples if value is not None]
    found = Estimate(statistics.median(values), None, len(values))
    if is_exact and min(values) == max(values):
        return found._replace(margin=0.0)
    if len(values) < 2 or min(values) <= 0:
        return found
    spans = pairwise(accumulate(loads, initial=0)) if sum(loads) == len(samples) else ()
    groups = ([value for value in samples[start:end] if value is not None] for start, end in spans)
    if len(medians := [math.log(statistics.median(group)) for group in groups if group]) > 1:
        return found._replace(margin=_margin_between_loads(medians))
    logs = list(map(math.log, values))
    return found._replace(margin=max(_margin_by_blocks(logs), _margin_by_rank(logs)))


def ratio_interval(old: Estimate, new: Estimate, drift: float) -> tuple[float, float] | None:
    """`drift` is the ratio by which the device's own speed seems to have changed."""
    if old.margin is None or new.margin is None:
        return None
    factor = math.exp(min(math.hypot(old.margin, new.margin), 700))  # short of an overflow
    ratio, drift = median_ratio(old, new), min(max(drift, math.exp(-_WILD)), math.exp(_WILD))
    return ratio / factor / max(drift, 1), ratio * factor / min(drift, 1)


def median_ratio(old: Estimate, new: Estimate) -> float:
    if old.median == 0:  # a function that launches no kernel
        return math.inf if new.median else 1.0
    return new.median / old.median


def _margin_between_loads(medians: Sequence[float]) -> float:
    """The larger of two, neither of which one wild load in five can widen much."""

    def clipped_variance(low: float, high: float) -> float:
        return statistics.variance([min(max(value, low), high) for value in medians])

    # Yuen's margin of a trimmed mean, for loads that fall into two groups, as on two kinds of core.
    ordered, count, cut = sorted(medians), len(medians), len(medians) // 5
    kept, middle = count - 2 * cut, statistics.median(medians)
    trimmed = math.sqrt(clipped_variance(ordered[cut], ordered[-1 - cut]) * (count - 1) / (kept * (kept - 1)))
    # A state that a few loads met may hold for all of the next benchmark. So those count, and at a level of 99%.
    whole = math.sqrt(clipped_variance(middle - _WILD, middle + _WILD) / count)
    return max(_T[min(kept - 1, max(_T))] * trimmed, _T99[min(count - 1, max(_T99))] * whole)


def _margin_by_blocks(values: Sequence[float]) -> float:
    """The medians of blocks of consecutive runs depend on each other far less than single runs do."""
    count = min(len(values), _MOST_BLOCKS)
    edges = [len(values) * index // count for index in range(count + 1)]
    blocks = [statistics.median(values[start:end]) for start, end in pairwise(edges)]
    variance = statistics.variance(blocks)
    if variance == 0:
        return 0.0
    # Where the cost drifts, neighbouring blocks are alike, and count as fewer independent ones.
    # Von Neumann's ratio estimates their correlation.
    steps = statistics.fmean((after - before) ** 2 for before, after in pairwise(blocks))
    correlation = max(0.0, 1 - steps / (2 * variance))
    independent = max(1.0, count * (1 - correlation) / (1 + correlation))
    freedom = min(count - 1, max(2, round(independent) - 1))
    return _T[freedom] * _MEDIAN_PENALTY * math.sqrt(variance / independent)


def _margin_by_rank(values: Sequence[float]) -> float:
    """The sign test's interval. Where runs fall into two groups, the median jumps between them by chance."""
    ordered, middle = sorted(values), statistics.median(values)
    rank = max(0, math.floor((len(values) - _NORMAL * math.sqrt(len(values))) / 2))
    return max(middle - ordered[rank], ordered[-1 - rank] - middle)
