"""Calls of functions in a helper process. Modules of the standard library stand in for ours."""

import os
import signal

import pytest

from boardrun.compiler.subprocesses import CompilerRefusedError, call_tool
from boardrun.util.helper_calls import HelperFailedError, HelperProcess
from boardrun.util.limits import COMPILER, ToolStoppedError


def test_a_process_outlasts_an_exception_and_is_replaced_after_a_crash():
    with HelperProcess("the helper", "os", COMPILER) as helper:
        first = helper.call("getpid")
        assert helper.call("write", 1, b"what a library prints") == 21
        with pytest.raises(HelperFailedError, match="Bad file descriptor"):
            helper.call("close", 99)
        assert helper.call("getpid") == first != os.getpid()
        with pytest.raises(HelperFailedError, match=r"died \(status 3\). what a library prints"):
            helper.call("_exit", 3)
        second = helper.call("getpid")
        assert second != first
        with pytest.raises(ToolStoppedError, match="the helper was ended by a signal"):
            helper.call("kill", second, signal.SIGKILL)


def test_a_call_is_stopped_at_its_limit():
    with HelperProcess("the helper", "time", COMPILER) as helper:  # noqa: SIM117
        with pytest.raises(ToolStoppedError, match=r"the helper took over 0\.1 s; be patient"):
            helper.call("sleep", 600, seconds=0.1, remedy="be patient")


def test_a_single_call_passes_more_than_a_pipe_holds(tmp_path):
    assert call_tool("builtins", "bytes", [b"x" * 1_000_000], "cannot", tmp_path) == b"x" * 1_000_000


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        ("print('a warning', flush=True); raise KeyError", CompilerRefusedError, "cannot:\n  a warning\n  KeyError"),
        ("print('a.mlir:1:2: error: bad')", CompilerRefusedError, "error: bad"),
        ("raise MemoryError", ToolStoppedError, "cannot: the machine ran out of memory"),
        ("from boardrun.util.limits import *; raise ToolStoppedError('a limit')", ToolStoppedError, "^a limit$"),
    ],
)
def test_a_refusal_is_told_from_a_stop(tmp_path, code, kind, message):
    with pytest.raises(kind, match=message):
        call_tool("builtins", "exec", [code, {}], "cannot", tmp_path)
