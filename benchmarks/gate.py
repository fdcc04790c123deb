"""gate.py [idle|busy]...: how often `bench` and `compare` are wrong on `local`, alone and beside a busy process."""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

from harness import print_table

from support.modules import BASICS

PAIRS, SLOWDOWNS = 40, 20
TURNS = 60  # a kernel of a few microseconds, whose cost grows with the square of this
SETTINGS = {"defaults": ([], 68), "`--runs=5`": (["--runs=5"], 101)}  # with the turns of the slower kernel


def boardrun(*arguments):
    return subprocess.run([sys.executable, "-m", "boardrun", *map(str, arguments)], capture_output=True).stdout


def bench(path, turns, options):
    boardrun("bench", BASICS, "--function=spin", f"--input=1xi32={turns}", "--save", path, *options)
    return path


def compare(old, new):
    return json.loads(boardrun("compare", old, new, "--json"))["cases"][0]


def measure(folder, options, slower_turns):
    """Each benchmark of the same kernel is compared with the one before it."""
    usual, slower = [], []
    for number in range(PAIRS + 1):
        usual.append(bench(folder / f"usual{number}.json", TURNS, options))
        if number < SLOWDOWNS:
            slower.append(bench(folder / f"slower{number}.json", slower_turns, options))
    same, changed = [compare(*pair) for pair in pairwise(usual)], list(map(compare, usual, slower))
    return [
        f"{sum(each['verdict'] in ('regression', 'improvement') for each in same)} of {PAIRS}",
        f"{sum(each['too_noisy'] for each in same)} of {PAIRS}",
        f"{median(each['change_percent'] for each in changed):+.0f}%",
        f"{sum(each['verdict'] == 'regression' for each in changed)} of {SLOWDOWNS}",
    ]


def main(states):
    rows = []
    for state in states:
        with ExitStack() as owned:
            if state == "busy":
                neighbour = owned.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                owned.callback(neighbour.kill)
            for name, settings in SETTINGS.items():
                with tempfile.TemporaryDirectory() as folder:
                    rows.append([state, name, *measure(Path(folder), *settings)])
    print_table(["Machine", "Options", "False alarms", "Too noisy", "Slowdown", "Caught"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ["idle", "busy"])
