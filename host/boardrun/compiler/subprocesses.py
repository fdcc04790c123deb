"""Runs the importer and the compiler as processes, and turns a failure into a short ModelError."""

import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import distribution
from itertools import islice
from pathlib import Path
from typing import IO

from boardrun_proto.errors import ModelError

_LINES_SHOWN = 12
_LINE_BYTES = 400
# A diagnostic can be followed by the whole module, weights included.
_IR_DUMP = re.compile(r"note: .*see current operation")
_ERROR = re.compile(r"\berror: ")


def compiler_path() -> Path:
    """The native program. The wheel's console script would add a Python process around it."""
    folder = Path(str(distribution("iree-base-compiler").locate_file("iree/compiler/_mlir_libs")))
    windows = folder / "iree-compile.exe"
    return windows if windows.exists() else folder / "iree-compile"


def run_tool(command: Sequence[str], failure: str, scratch: Path) -> None:
    """`failure` starts the error's message."""
    with tempfile.TemporaryFile(dir=scratch) as log:
        status = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode
        if status == 0:
            return
        if status < 0:
            failure += f" (the process died: {signal.strsignal(-status)})"
        raise ModelError("\n  ".join([f"{failure}:", *_first_diagnostics(log)]))


def _first_diagnostics(log: IO[bytes]) -> list[str]:
    log.seek(0)
    first_error = next((number for number, line in enumerate(_lines(log)) if _ERROR.search(line)), 0)
    log.seek(0)
    shown = []
    for line in islice(_lines(log), first_error, first_error + _LINES_SHOWN):
        if _IR_DUMP.search(line):
            break
        shown.append(line)
    return shown or ["no message"]


def _lines(log: IO[bytes]) -> Iterator[str]:
    """The start of each line that is not blank. One line may be gigabytes long."""
    while start := log.readline(_LINE_BYTES):
        rest = start
        while rest and not rest.endswith(b"\n"):
            rest = log.readline(1 << 20)
        if text := start.decode(errors="replace").rstrip():
            yield text if start.endswith(b"\n") or len(start) < _LINE_BYTES else f"{text}..."
