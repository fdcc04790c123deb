"""What a board has, and running the scripts of `on_board` there."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib import resources

from boardrun.links.ssh import Login

DEFAULT_FOLDER = "~/.boardrun"
OLDEST_PYTHON = (3, 10)
# There are no wheels for these, so the agent uses the libraries that the owner has installed.
OWN_LIBRARY_MACHINES = ("riscv64",)
# The first that is new enough wins. Otherwise the probe runs on python3, to report its version.
_FIND_PYTHON = f"""
uname -m
for name in python3 python3.14 python3.13 python3.12 python3.11 python3.10 python; do
  if "$name" -I -S -c 'import sys; sys.exit(sys.version_info < {OLDEST_PYTHON})' 2>/dev/null; then break; fi
  name=python3
done
command -v "$name" >/dev/null || exit 0
"""


@dataclass(frozen=True)
class Python:
    executable: str
    version: tuple[int, int]
    word_bits: int
    glibc: tuple[int, ...] | None


@dataclass(frozen=True)
class Board:
    machine: str  # the kernel's, as `uname -m` prints it
    python: Python | None
    # The rest is known only where there is a Python.
    folder: str = ""
    free_bytes: int = 0
    installed: frozenset[str] = frozenset()
    libraries: frozenset[str] = frozenset()  # on OWN_LIBRARY_MACHINES: those of the agent's that are there


def script_text(name: str) -> str:
    return resources.files("boardrun.links.ssh.deployment.on_board").joinpath(f"{name}.py").read_text()


def probe(login: Login, folder: str | None) -> Board:
    script = _FIND_PYTHON + '"$name" ' + shlex.join(["-I", "-S", "-c", script_text("probe"), folder or DEFAULT_FOLDER])
    machine, _, report = login.run(script, "probing the board").strip().partition("\n")
    if not report:
        return Board(machine, None)
    facts = json.loads(report)
    libc, libc_version = facts["libc"]
    glibc = tuple(map(int, libc_version.split(".")[:2])) if libc == "glibc" else None
    python = Python(facts["executable"], tuple(facts["version"]), facts["word_bits"], glibc)
    board = Board(machine, python, facts["folder"], facts["free_bytes"], frozenset(facts["installed"]))
    if machine in OWN_LIBRARY_MACHINES and not why_no_python(board):
        # A broken build of IREE may crash as it is imported. That must not keep the other engines away.
        command = shlex.join([python.executable, *python_flags(machine), "-c", script_text("libraries")])
        found = login.run(f"{command} || true", "probing the board's Python", timeout=600)
        return replace(board, libraries=frozenset(found.split()))
    return board


def python_flags(machine: str) -> tuple[str, ...]:
    """For the agent. It never heeds $PYTHONPATH, which a service would lack."""
    return ("-E",) if machine in OWN_LIBRARY_MACHINES else ("-I", "-S")


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def why_no_python(board: Board) -> str | None:
    if board.python and board.python.version >= OLDEST_PYTHON:
        return None
    found = f"Python {dotted(board.python.version)}" if board.python else "no python3 on its PATH"
    return f"the agent needs Python {dotted(OLDEST_PYTHON)} or later, and the board has {found}"


def run_script(login: Login, python: Python, name: str, step: str, *arguments: str, data: Iterable[bytes] = ()) -> str:
    command = shlex.join(["exec", python.executable, "-I", "-S", "-c", script_text(name), *arguments])
    return login.run(command, step, data=data, timeout=600)
