"""gate.py [idle|busy]...: how often `bench` and `compare` are wrong on `local`, alone and beside a busy process.

It exits with 1 if a target is missed. Each state takes at most three minutes.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

from click.testing import CliRunner
from harness import print_table

from boardrun.cli import main as boardrun
from support.modules import BASICS

PAIRS = 40
SLOWDOWNS = 20
# The kernel's cost grows with the square of its turns, so one more turn adds under 2%.
TURNS = 120
SLOWDOWN = 1.15
SECONDS_OF_A_STATE = 165
DEFAULT_MAX_SECONDS = 10
MOST_FALSE_ALARMS = 2
MOST_UNJUDGED_WHEN_IDLE = PAIRS // 10


def command(*arguments):
    """Runs in this process, to save Python's start. Each `bench` still starts an agent of its own."""
    return CliRunner().invoke(boardrun, list(map(str, arguments)), catch_exceptions=False)


def bench(path, turns, *options):
    done = command(
        "bench", BASICS, "-d", "local", "--function=spin", f"--input=1xi32={turns}", "--save", path, *options
    )
    if done.exit_code:
        sys.exit(done.output)
    return path


def compare(old, new):
    done = command("compare", old, new, "--json")
    (case,) = json.loads(done.stdout)["cases"]
    return case | {"status": done.exit_code}


def slower_turns(folder):
    """Finds the fewest turns that cost 15% more on this machine. The fastest call of each is the least disturbed."""

    def cost(turns):
        (case,) = json.loads(bench(folder / "trial.json", turns, "--runs=3000").read_text())["cases"]
        return min(sample["usecs"] for sample in case["benchmark"]["samples"])

    usual = cost(TURNS)
    turns = int(TURNS * SLOWDOWN**0.5)
    while cost(turns) < SLOWDOWN * usual:
        turns += 1
    return turns


def measure(folder, turns):
    """Returns the comparisons of one kernel with itself, those with a slower one, and each benchmark's seconds."""
    plan = []
    for number in range(PAIRS + 1):
        plan.append((folder / f"usual{number}.json", TURNS))
        if number < SLOWDOWNS:
            plan.append((folder / f"slower{number}.json", turns))

    # A benchmark stops when its margin is small enough. One that cannot gets its share of the time that is left.
    deadline = time.monotonic() + SECONDS_OF_A_STATE
    seconds = []
    for done, (path, own_turns) in enumerate(plan):
        started = time.monotonic()
        share = (deadline - started) / (len(plan) - done)
        bench(path, own_turns, f"--max-seconds={min(max(share, 0.5), DEFAULT_MAX_SECONDS)}")
        seconds.append(time.monotonic() - started)

    usual = [path for path, own_turns in plan if own_turns == TURNS]
    slower = [path for path, own_turns in plan if own_turns != TURNS]
    return [compare(*pair) for pair in pairwise(usual)], list(map(compare, usual, slower)), seconds


def judge(state, same, changed, seconds):
    """Returns a row of the table, and whether it meets the targets."""
    false_alarms = sum(each["verdict"] in ("regression", "improvement") for each in same)
    unjudged = sum(each["verdict"] in ("no clear change", "no verdict") for each in same)
    caught = sum(each["verdict"] == "regression" for each in changed)
    let_through = sum(each["status"] == 0 for each in changed)
    is_decisive = state != "idle" or unjudged <= MOST_UNJUDGED_WHEN_IDLE
    row = [
        state,
        f"{false_alarms} of {PAIRS}",
        f"{unjudged} of {PAIRS}",
        f"{median(each['change_percent'] for each in changed):+.0f}%",
        f"{caught} of {SLOWDOWNS}",
        f"{let_through} of {SLOWDOWNS}",
        f"{median(seconds):.1f} s",
    ]
    return row, false_alarms <= MOST_FALSE_ALARMS and let_through == 0 and is_decisive


def main(states):
    rows = []
    missed = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        turns = slower_turns(folder)
        for state in states:
            with ExitStack() as owned:
                if state == "busy":
                    neighbour = owned.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                    owned.callback(neighbour.kill)
                row, has_met_targets = judge(state, *measure(folder, turns))
            rows.append(row)
            if not has_met_targets:
                missed.append(state)
    print_table(["Machine", "False alarms", "Could not judge", "Slowdown", "Caught", "Exited 0", "One `bench`"], rows)
    if missed:
        sys.exit(f"a target was missed: {', '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["idle", "busy"])
