"""A 95% confidence interval for the ratio of two medians, from samples that may depend on their neighbours."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise

_MOST_BLOCKS = 10
# The 97.5th percentile of Student's t, by degrees of freedom.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}
_NORMAL = 1.96
# A median varies this much more than a mean, for normal noise.
_MEDIAN_PENALTY = math.sqrt(math.pi / 2)


def ratio_interval(old: Sequence[float], new: Sequence[float], *, exact: bool) -> tuple[float, float] | None:
    """Bounds median(new) / median(old). The samples are in the order of their runs.

    None if they cannot show their noise. `exact` counts have none, so that one sample is enough.
    """
    ratio = median_ratio(old, new)
    noisy = [side for side in (old, new) if not (exact and min(side) == max(side))]
    if any(len(side) < 2 or min(side) <= 0 for side in noisy):
        return None
    logs = [list(map(math.log, side)) for side in noisy]
    margin = math.hypot(*(max(_margin_by_blocks(side), _margin_by_rank(side)) for side in logs))
    factor = math.exp(min(margin, 700))  # short of an overflow
    return ratio / factor, ratio * factor


def median_ratio(old: Sequence[float], new: Sequence[float]) -> float:
    before, after = statistics.median(old), statistics.median(new)
    if before == 0:  # a function that launches no kernel
        return math.inf if after else 1.0
    return after / before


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
