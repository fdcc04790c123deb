"""Emulated boards. This is a pytest plugin, so that every folder of tests shares one boot."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest

from boardrun.qemu import images, linux_board
from boardrun.qemu.guest_files import USER
from boardrun.qemu.machines import AARCH64
from support import REPOSITORY, require_program

MATMUL = REPOSITORY / "tests" / "board" / "matmul.mlir"


@dataclass(frozen=True)
class Board:
    emulated: linux_board.LinuxBoard

    @property
    def address(self):
        """A plain ssh:// address of an ordinary user."""
        return self.emulated.address()

    def ssh_command(self, script, user=USER):
        board = self.emulated
        options = ["-F/dev/null", "-oBatchMode=yes", f'-oUserKnownHostsFile="{board.known_hosts}"', f"-i{board.key}"]
        return [require_program("ssh"), *options, f"-p{board.port}", f"{user}@127.0.0.1", script]

    def run(self, script, user=USER):
        done = subprocess.run(self.ssh_command(script, user), capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def require_emulator():
    for program in (AARCH64.qemu, *images.BUILD_PROGRAMS):
        require_program(program)


@contextmanager
def arm64_board(*, deployed=True, options=linux_board.COUNTING, **additions):
    require_emulator()
    home = images.home_disk(AARCH64) if deployed else None
    with linux_board.booted(images.system(AARCH64, **additions), "cortex-a53", home, options) as board:
        yield Board(board)


@pytest.fixture(scope="session")
def bare_arm64_board():
    """It boots with no agent, so the first connection is a real deployment."""
    with arm64_board(deployed=False) as board:
        yield board


def multiply(model, size):
    """Runs MATMUL, and checks its answer."""
    a, b = np.random.default_rng(size).integers(-4, 5, (2, size, size)).astype(np.float32)
    result = model.run(a, b, function=f"matmul{size}")
    np.testing.assert_array_equal(result.outputs[0], a @ b)
    return result
