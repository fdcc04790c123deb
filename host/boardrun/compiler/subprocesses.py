"""Runs the importer and the compiler as processes, and turns a failure into a short ModelError.

A failure that is not the model's, such as a kill, a limit or a full disk, is a ToolStoppedError.
"""

import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import distribution
from itertools import takewhile
from pathlib import Path
from typing import IO

from boardrun.util.helpers import Helper
from boardrun.util.limits import COMPILER, ToolStoppedError
from boardrun.util.shortages import shortage_in
from boardrun_proto.errors import ModelError

_LINES_SHOWN = 12
_LINE_BYTES = 400
# A diagnostic can be followed by the whole module, weights included.
_IR_DUMP = re.compile(r"note: .*see current operation")
_ERROR = re.compile(r"\berror: ")
_SEVERITY = re.compile(r"(?:^|: )(error|warning|remark|note): ")
_STOPPED_STATUS = 75  # of one of our own tools that met a ToolStoppedError. It is EX_TEMPFAIL.


def compiler_path() -> Path:
    """The native program. The wheel's console script would add a Python process around it."""
    folder = Path(str(distribution("iree-base-compiler").locate_file("iree/compiler/_mlir_libs")))
    windows = folder / "iree-compile.exe"
    return windows if windows.exists() else folder / "iree-compile"


def run_tool(command: Sequence[str], failure: str, scratch: Path) -> None:
    """Runs a tool under the compiler's limits. `failure` starts an error's message, and it writes to `scratch`."""
    # A pipe, since a file could not take the news that the disk is full.
    with Helper("the compiler", command, COMPILER, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as helper:
        assert helper.process.stdout
        try:
            with helper.working():
                said = _read_diagnostics(helper.process.stdout, scratch)
                status = helper.process.wait()
            helper.check()
        except ToolStoppedError as error:
            raise type(error)(f"{failure}: {error}") from None
    if status == _STOPPED_STATUS:
        raise ToolStoppedError(said.last_line)
    if status == 0 and not said.has_error:  # some of IREE's passes report an error, and then go on
        return
    if said.shortage:
        raise ToolStoppedError(f"{failure}: {said.shortage}")
    if status < 0:
        failure += f" (the process died: {signal.strsignal(-status)})"
    raise ModelError("\n  ".join([f"{failure}:", *said.shown()]))


def first_complaint(failure: Exception) -> str:
    """Returns the first thing that a tool said in a failure of `run_tool`, without its place in the file."""
    heading, _, details = str(failure).partition("\n")
    first_line = (details.strip() or heading).partition("\n")[0]
    return first_line.rpartition("error: ")[2]


@contextmanager
def as_tool() -> Iterator[None]:
    """Ends a process of ours after an exception, in the way that `run_tool` understands."""
    try:
        yield
    except ToolStoppedError as error:
        print(f"\n{error}", file=sys.stderr)
        sys.exit(_STOPPED_STATUS)
    except Exception as error:  # the libraries report a bad model with many classes
        sys.exit(str(error) or type(error).__name__)


@dataclass
class _Diagnostics:
    """What matters in a tool's output, which may be of any length."""

    first_lines: list[str] = field(default_factory=list)
    from_first_error: list[str] = field(default_factory=list)
    last_line: str = ""
    has_error: bool = False
    shortage: str = ""

    def shown(self) -> list[str]:
        lines = self.from_first_error or self.first_lines
        return list(takewhile(lambda line: not _IR_DUMP.search(line), lines)) or ["no message"]


def _read_diagnostics(output: IO[bytes], scratch: Path) -> _Diagnostics:
    said = _Diagnostics()
    for line in _lines(output):
        said.last_line = line
        if len(said.first_lines) < _LINES_SHOWN:
            said.first_lines.append(line)
        if len(said.from_first_error) < _LINES_SHOWN and (said.from_first_error or _ERROR.search(line)):
            said.from_first_error.append(line)
        if line[0].isspace():  # it quotes the model
            continue
        severity = _SEVERITY.search(line)
        if severity and severity[1] == "error":
            said.has_error = True
        said.shortage = said.shortage or shortage_in(line, scratch)
    return said


def _lines(log: IO[bytes]) -> Iterator[str]:
    """The start of each line that is not blank. One line may be gigabytes long."""
    while start := log.readline(_LINE_BYTES):
        rest = start
        while rest and not rest.endswith(b"\n"):
            rest = log.readline(1 << 20)
        if text := start.decode(errors="replace").rstrip():
            yield text if start.endswith(b"\n") or len(start) < _LINE_BYTES else f"{text}..."
