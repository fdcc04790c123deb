"""Making sure that a board has the agent."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from boardrun import progress
from boardrun.deployment.board import OLDEST_PYTHON, Board, Python, run_script
from boardrun.deployment.bundle import Bundle, unpacked_bytes
from boardrun.ssh import Login
from boardrun_proto.errors import ConnectError
from boardrun_proto.units import format_bytes

_WHEEL_ARCHITECTURES = ("aarch64", "x86_64")
_OLDEST_GLIBC = (2, 27)  # of IREE's wheels


@dataclass(frozen=True)
class Installation:
    python: Python
    folder: str
    bundle: str

    def agent_command(self, *arguments: str) -> list[str]:
        options = [f"--store={self.folder}/store", "--board-queue", *arguments]
        return [self.python.executable, "-I", "-S", f"{self.folder}/{self.bundle}", *options]


def why_no_wheels(board: Board) -> str | None:
    """Why IREE's published runtime cannot run on a board, if it cannot."""

    def dotted(version: tuple[int, ...]) -> str:
        return ".".join(map(str, version))

    python = board.python
    if board.machine not in _WHEEL_ARCHITECTURES:
        return f"IREE publishes its runtime for {' and '.join(_WHEEL_ARCHITECTURES)}, and the board is {board.machine}"
    if python is None or python.version < OLDEST_PYTHON:
        found = f"Python {dotted(python.version)}" if python else "no python3 on its PATH"
        return f"the agent needs Python {dotted(OLDEST_PYTHON)} or later, and the board has {found}; install one"
    if python.word_bits != 64:
        return "the board's kernel is 64-bit but its Python is 32-bit; install a 64-bit system"
    if python.glibc is None or python.glibc < _OLDEST_GLIBC:
        found = f"glibc {dotted(python.glibc)}" if python.glibc else "another C library, such as musl"
        return f"IREE needs glibc {dotted(_OLDEST_GLIBC)} or later, and the board has {found}; use a system that has it"
    return None


def install(login: Login, board: Board, wheels: str | None) -> Installation:
    """Sends the bundle, unless the board has it."""
    if reason := why_no_wheels(board):
        raise ConnectError(f"{login.name}: probing the board: {reason}")
    assert board.python
    bundle = Bundle(board.machine, board.python.version, Path(wheels).expanduser().absolute() if wheels else None)
    name = bundle.name
    if name not in board.installed:
        archive = bundle.archive()
        needed = unpacked_bytes(archive)
        # What a failed attempt left is swept first, so then only the board can tell.
        if needed > board.free_bytes and not any(entry.startswith("agent-") for entry in board.installed):
            raise ConnectError(
                f"{login.name}: installing the agent: it needs {format_bytes(needed)} in {board.folder}, where "
                f"the disk has {format_bytes(board.free_bytes)} free; make room, or name another folder with ?dir="
            )
        size = archive.stat().st_size
        with archive.open("rb") as file, progress.step(f"installing the agent on {login.name}", size) as advance:
            step = "installing the agent (?dir= names another folder)"
            run_script(login, board.python, "install", step, board.folder, name, data=_pieces(file, advance))
    return Installation(board.python, board.folder, name)


def _pieces(file: BinaryIO, advance: Callable[[int], None]) -> Iterator[bytes]:
    while piece := file.read(1 << 18):
        yield piece
        advance(len(piece))
