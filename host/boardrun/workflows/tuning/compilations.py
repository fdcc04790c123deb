"""Compilations that run side by side and can be stopped. Each fills the module cache, from a process of its own.

`python -m boardrun.workflows.tuning.compilations` reads the pickled arguments of `compile_model`.
"""

import pickle
import sys
import tempfile
import time
from collections.abc import Sequence

from boardrun.compiler.build import compile_model
from boardrun.compiler.subprocesses import first_complaint
from boardrun.util.closable import Closable
from boardrun.util.helpers import Helper
from boardrun.util.limits import COMPILER
from boardrun.util.subprocesses import PYTHON_MODULE, last_words
from boardrun_proto.errors import Error


class Compilation(Closable):
    """Owns the processes until it is closed."""

    def __init__(self, arguments: Sequence[object], most_seconds: float) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._most_seconds = most_seconds
        with tempfile.TemporaryFile() as request:
            pickle.dump(arguments, request)
            request.seek(0)
            command = [*PYTHON_MODULE, __name__]
            self._helper = Helper("the compiler", command, COMPILER, stdin=request, stdout=self._log, stderr=self._log)
        self._started = time.monotonic()

    def outcome(self) -> str | None:
        """None while it runs, and then why it failed, or ""."""
        if (status := self._helper.process.poll()) is None:
            is_late = time.monotonic() > self._started + self._most_seconds
            return f"the compiler took over {self._most_seconds:.0f} s" if is_late else None
        return f"it does not compile: {last_words(self._log)}" if status else ""

    def close(self) -> None:
        self._helper.close()
        self._log.close()


if __name__ == "__main__":
    try:
        compile_model(*pickle.load(sys.stdin.buffer))
    except Error as error:
        sys.exit(first_complaint(error))
