"""The best engine that a board allows."""

from collections.abc import Mapping

from boardrun.deployment.board import Board
from boardrun.offload.ssh_board import ARCHITECTURES
from boardrun_proto.errors import InputError


def choose_engine(board: Board, options: Mapping[str, str]) -> tuple[str, str]:
    """Returns the engine, and the reason for it."""
    best = "offload" if board.machine in ARCHITECTURES else "native"
    if options.get("engine", best) != best:
        raise InputError(f"engine: expected {best} on this {board.machine} board, got {options['engine']!r}")
    return best, f"IREE publishes {'no' if best == 'offload' else 'a'} runtime for {board.machine}"
