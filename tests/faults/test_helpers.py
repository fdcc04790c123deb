"""A helper process stops at its limits, and neither it nor its descendants outlive the program that started it."""

import math
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import boardrun
from boardrun.util.helpers import Helper, deadline, run_helper, seconds_left
from boardrun.util.limits import COMPILER, DeadlinePassedError, ToolStoppedError
from support import wait_until
from support.leftovers import is_running

# Prints the ids of itself, a child, a child in another session, and an orphan.
FAMILY = ["sh", "-c", "sleep 99 & a=$!; setsid sleep 99 & b=$!; echo $$ $a $b $(sleep 99 >&- & echo $!); wait"]
HOST = f"""
import os, time
from boardrun.util.helpers import Helper
from boardrun.util.limits import COMPILER
helper = Helper("it", {FAMILY}, COMPILER)
if not os.fork():  # a forked child must not keep the helper alive
    os.read(0, 1)
    os._exit(0)
time.sleep(99)
"""


def family_of(process):
    members = [psutil.Process(int(pid)) for pid in process.stdout.readline().split()]
    assert len(members) == 4
    return members


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_no_descendant_outlives_the_host(ending):
    with subprocess.Popen([sys.executable, "-c", HOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        members = family_of(host)
        host.send_signal(ending)
        wait_until(lambda: not any(map(is_running, members)))


def test_a_helper_outlives_the_thread_that_started_it_and_ends_with_its_family_when_closed():
    before = psutil.Process().children()
    with ThreadPoolExecutor(1) as thread:
        helper = thread.submit(Helper, "it", FAMILY, COMPILER, stdout=subprocess.PIPE).result()
    with helper:
        members = family_of(helper.process)
        assert all(map(is_running, members))
    wait_until(lambda: not any(map(is_running, members)))
    assert set(psutil.Process().children()) <= set(before)


def test_the_memory_of_a_grandchild_counts(monkeypatch):
    monkeypatch.setenv("BOARDRUN_COMPILER_MEMORY", "64M")
    greedy = "import time; held = b'x' * (128 << 20); time.sleep(99)"
    with pytest.raises(ToolStoppedError, match=r"it needed over 64\.0 MiB of memory; set BOARDRUN_COMPILER_MEMORY"):
        run_helper("it", ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", greedy], COMPILER)


def test_time_is_limited(monkeypatch):
    monkeypatch.setenv("BOARDRUN_COMPILER_SECONDS", "0.3")
    with pytest.raises(ToolStoppedError, match=r"it took over 0\.3 s; set BOARDRUN_COMPILER_SECONDS"):
        run_helper("it", ["sleep", "99"], COMPILER)


def test_the_earliest_deadline_stops_a_helper_and_any_later_one():
    with deadline(0.3), deadline(99):
        for command in ["sleep", "99"], ["true"]:
            with pytest.raises(DeadlinePassedError):
                run_helper("it", command, COMPILER)
        assert seconds_left() == 0
    assert seconds_left() == math.inf


def test_a_kill_is_told_from_a_failure_and_from_a_crash(tmp_path):
    with pytest.raises(ToolStoppedError, match="ended by a signal"):
        run_helper("it", ["sh", "-c", "kill -KILL $$"], COMPILER)
    assert run_helper("it", ["sh", "-c", "echo no; exit 3"], COMPILER) == (3, "no")
    assert run_helper("it", ["sh", "-c", "kill -SEGV $$"], COMPILER, cwd=tmp_path) == (-signal.SIGSEGV, "")


@pytest.mark.parametrize("variable", ["BOARDRUN_COMPILER_MEMORY", "BOARDRUN_COMPILER_SECONDS"])
@pytest.mark.parametrize("value", ["lots", "0", "-1", "nan"])
def test_a_bad_limit_is_named(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(boardrun.InputError, match=variable):
        run_helper("it", ["true"], COMPILER)
