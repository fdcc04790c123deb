"""The reference's process. A framework runs in one of its own, because frameworks crash on some models."""

import os
import pickle
import subprocess
import tempfile
from contextlib import ExitStack
from typing import IO, Any

from boardrun.util.closable import Closable
from boardrun.util.forks import parent_only
from boardrun.util.helpers import Helper
from boardrun.util.limits import REFERENCE
from boardrun.util.subprocesses import PYTHON_MODULE, last_words
from boardrun_proto.text import shorten


class NoReferenceError(Exception):
    """The reference cannot answer. The message says why.

    A process that was killed, or reached a limit, raises ToolStoppedError instead. That says nothing about the model.
    """


class FrameworkProcess(Closable):
    """Owns the process, which holds one model at a time. After a crash, the next request starts another."""

    def __init__(self) -> None:
        self._owned = ExitStack()
        self._running: tuple[Helper, IO[bytes]] | None = None  # with its log
        self._name = ""
        self._opening: tuple[object, ...] = ()

    def open(self, name: str, module: str, *arguments: object) -> Any:
        """Makes the `Framework` of that module, and returns what it says of itself. `name` goes in messages."""
        self._name = name
        self._opening = f"boardrun.formats.{module}.reference", *arguments
        return self.ask("open", *self._opening)

    def ask(self, method: str, *arguments: object, seconds: float | None = None) -> Any:
        """Calls a method of the Framework. `seconds` comes from the user's timeout, and replaces the usual limit."""
        if not self._running:
            self._running = self._start()
            if method != "open":
                self.ask("open", *self._opening)
        helper, log = self._running
        assert helper.process.stdin and helper.process.stdout
        try:
            with helper.working(seconds, "raise the timeout to allow more"):
                pickle.dump((method, arguments), helper.process.stdin, pickle.HIGHEST_PROTOCOL)
                helper.process.stdin.flush()
                problem, value = pickle.load(helper.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            try:
                problem = f"its process died (status {helper.wait()}). {last_words(log)[-300:]}"
            finally:
                self.close()
        if problem:
            raise NoReferenceError(f"{self._name} cannot run the model: {shorten(' '.join(problem.split()))}")
        return value

    def close(self) -> None:
        self._running = None
        self._owned.close()

    def _start(self) -> tuple[Helper, IO[bytes]]:
        log = self._owned.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        helper = Helper(
            "the reference",
            [*PYTHON_MODULE, "boardrun.verification.serve"],
            REFERENCE,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={"ORT_DISABLE_TELEMETRY": "1", **os.environ},  # or onnxruntime sends its telemetry to Microsoft
        )
        self._owned.enter_context(helper)
        parent_only(helper.process.stdin)
        return helper, log
