"""What the benchmarks share. Agents, servers and the relay are those of the tests."""

import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

TESTS = Path(__file__).parent.parent / "tests"
sys.path.insert(0, str(TESTS))

SIZES = {"4 KiB": 1024, "40 KiB": 10240, "602 KB": 224 * 224 * 3, "64 MiB": 16 << 20}


_RELAY = """import sys; from support.relay import Relay
print(Relay(int(sys.argv[1]), float(sys.argv[2])).port, flush=True); sys.stdin.read()"""


@contextmanager
def delayed(port, seconds):
    """Yields a port that leads to `port` with that much added to each round trip. It shares no interpreter lock."""
    with subprocess.Popen(
        [sys.executable, "-c", _RELAY, str(port), str(seconds)], cwd=TESTS, stdin=-1, stdout=-1
    ) as relay:
        yield int(relay.stdout.readline())


def operands(size):
    return tuple(np.random.default_rng(0).random((2, SIZES[size]), np.float32))


def multiplier(model):
    return lambda a, b: model.run(a, b, function="mul").outputs[0]


def time_calls(contenders, a, b, calls, rounds=5, unchecked=()):
    """Each contender's times in ms. They take turns, so that a busy moment costs them all."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, multiply in contenders.items():
            assert name in unchecked or np.array_equal(multiply(a, b), a * b)
            for _ in range(calls):
                start = time.perf_counter()
                multiply(a, b)
                times[name].append((time.perf_counter() - start) * 1e3)
    return times


def median_ms(contenders, a, b, calls, rounds=5, unchecked=()):
    return {
        name: statistics.median(times) for name, times in time_calls(contenders, a, b, calls, rounds, unchecked).items()
    }


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print()
