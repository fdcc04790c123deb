"""The defaults of a benchmark that both ends apply, as boardrun.proto states them."""

import math

_DEFAULT_MAX_SECONDS = 10.0
SHORTEST_SECONDS = 0.001  # of a time limit that an agent takes


def time_limit(runs: int | None, max_seconds: float | None) -> float:
    """In seconds. A benchmark that was given only its number of runs makes them all."""
    return max_seconds or (math.inf if runs else _DEFAULT_MAX_SECONDS)
