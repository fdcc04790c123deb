"""One suite on 32 agents on loopback, of which 4 are killed: whether a case is lost, and how the host's costs grow."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import print_table

from support.modules import SQUARE, compiled
from support.shelf import read_cases, shelf, write_suite

AGENTS, KILLED, SIZES = 32, 4, (250, 1000)


def run_suite(folder, count, doomed):
    """The wall time, and the CPU time and peak memory of the suite's own process."""
    cases = [
        {"name": f"case{n}", "model": SQUARE, "inputs": [f"4xf32={n}"], "expected_outputs": [f"4xf32={n * n}"]}
        for n in range(count)
    ]
    suite, out = write_suite(folder / "suite.toml", cases, devices=["tag:shelf"]), folder / f"out{count}"
    command, started = [Path(sys.executable).with_name("boardrun"), "suite", suite, "--out", out], time.monotonic()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    moments = {f"[{count * (number + 1) // (KILLED + 1)}/": agent for number, agent in enumerate(doomed)}
    for line in process.stderr:
        if agent := moments.get(line.partition("/")[0] + "/"):
            agent.process.kill()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started

    assert status == 0 and all(agent.process.poll() for agent in doomed)
    recorded = [json.loads(line)["case"] for line in (out / "finished.jsonl").read_text().splitlines()]
    for found in (recorded, read_cases(out)):
        assert sorted((c["name"], c["status"]) for c in found) == sorted((c["name"], "passed") for c in cases)
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    figures = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as name, contextlib.chdir(name), shelf(Path(name), AGENTS) as agents:
            compiled(SQUARE, agents[0].info())
            figures.append(run_suite(Path(name), size, agents[:KILLED]))
    names = ("Wall time (s)", "The host's CPU time (s)", "The host's peak memory (MiB)")
    rows = [(name, small, large, large / small) for name, small, large in zip(names, *figures, strict=True)]
    print_table(["Each case recorded once, and passed", *(f"{size} cases" for size in SIZES), "Ratio"], rows)
