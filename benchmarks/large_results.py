"""A year of results, a suite of long benchmarks, and a suite of many."""

import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from harness import print_table

from boardrun.results.results_file import write_results
from support.commands import BOARDRUN
from support.modules import SQUARE
from support.results import made_case
from support.shelf import write_suite

NIGHTS, CASES, RUNS = 365, 100, 10
SUITES = (25, "runs = 100000"), (10_000, "runs = 1, warmup = 0")


def boardrun(*arguments):
    """Its seconds, and its peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([BOARDRUN, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1e3


def write_year(folder):
    """Every case has noise. One in ten also has a step, and one in ten creeps."""
    random = np.random.default_rng(0)
    for night in range(NIGHTS):
        cases = []
        for number in range(CASES):
            has_stepped = number % 10 == 0 and night > 30 + 3 * number
            level = 1e6 * (1 + 0.1 * has_stepped + (number % 10 == 1) * night / 3000) * random.lognormal(0, 0.01)
            cycles = (level * random.lognormal(0, 0.02, RUNS)).astype(int).tolist()
            case = made_case(cycles, f"model{number}.onnx", versions={"iree": "3.14.1" if has_stepped else "3.14.0"})
            cases.append(case if random.random() > 0.002 else replace(case, status="failed"))
        when = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(night)
        write_results(folder / f"{night}.json", cases, label=random.bytes(20).hex(), time=when.isoformat())


def history(folder):
    write_year(folder)
    started = time.perf_counter()
    for path in folder.iterdir():
        json.loads(path.read_bytes())
    parsing = time.perf_counter() - started
    seconds, _ = boardrun("history", folder, "-o", folder / "history.html")
    header = ["Results", "`history` (s)", "Parsing their JSON (s)", "Ratio"]
    print_table(header, [[f"{NIGHTS} of {CASES} cases, with {RUNS} samples each", seconds, parsing, seconds / parsing]])


def suite(folder, count, options):
    """The second run resumes the first, which leaves it no case to run, and has its results for a baseline.

    Only memory is measured, so a case that cannot be judged does not matter.
    """
    peaks = []
    cases = [{"name": f"case{number}"} for number in range(count)]
    old, new = folder / "old.json", folder / "out/results.json"
    for settings in ({}, {"baseline": old}):
        if settings:
            new.rename(old)
        path = write_suite(folder / "suite.toml", cases, devices=["local"], **settings)
        path.write_text(f"{path.read_text()}\n[defaults]\nmodel = {json.dumps(str(SQUARE))}\nbenchmark = {{{options}}}")
        peaks.append(boardrun("suite", path, "--out", new.parent, "--resume", "--no-strict")[1])
    peaks.append(boardrun("compare", old, new, "--no-strict")[1])
    return [f"{count:,} cases with `{options}`", *(f"{each:.0f}" for each in (*peaks, new.stat().st_size / 1e6))]


def in_scratch(part, *arguments):
    with tempfile.TemporaryDirectory() as name:
        return part(Path(name), *arguments)


if __name__ == "__main__":
    with ThreadPoolExecutor() as threads:  # only memory is measured, so they can share the machine
        suites = [threads.submit(in_scratch, suite, *each) for each in SUITES]
    header = ["Peak memory (MB)", "`suite`", "`suite --resume`, with a baseline", "`compare`", "The results (MB)"]
    print_table(header, [each.result() for each in suites])
    in_scratch(history)
