"""What the benchmarks share. Agents, servers and the relay are those of the tests."""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

SIZES = {"4 KiB": 1024, "40 KiB": 10240, "602 KB": 224 * 224 * 3, "64 MiB": 16 << 20}


def operands(size):
    return tuple(np.random.default_rng(0).random((2, SIZES[size]), np.float32))


def multiplier(model):
    return lambda a, b: model.run(a, b, function="mul").outputs[0]


def time_calls(contenders, a, b, calls, rounds=5):
    """Each contender's times in ms. They take turns, so that a busy moment costs them all."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, multiply in contenders.items():
            np.testing.assert_array_equal(multiply(a, b), a * b)
            for _ in range(calls):
                start = time.perf_counter()
                multiply(a, b)
                times[name].append((time.perf_counter() - start) * 1e3)
    return times


def median_ms(contenders, a, b, calls, rounds=5):
    return {name: statistics.median(times) for name, times in time_calls(contenders, a, b, calls, rounds).items()}


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print()
