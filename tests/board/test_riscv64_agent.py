"""The agent on a riscv64 board itself, on Debian 13's Python, grpcio and protobuf."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import boardrun
from boardrun.qemu.machines import RISCV64
from support.boards import MATMUL, emulated_board, multiply
from support.modules import FOUR, SQUARE

pytestmark = pytest.mark.slow
# No iree-run-module is published for riscv64. This fails as a real one does on an old kernel.
FAILING_TOOL = {"opt/failing/iree-run-module": "#!/bin/sh\necho riscv_hwprobe syscall failed >&2\nexit 1\n"}
PACKAGES = ["python3-grpcio", "python3-protobuf"]


@pytest.fixture(scope="module")
def board():
    with emulated_board(RISCV64, packages=PACKAGES, files=FAILING_TOOL) as board:
        board.run("chown -R board /usr/lib/python3*", "root")  # so that Python compiles each module only once
        yield board


@pytest.fixture(scope="module")
def device(board):
    with boardrun.connect(f"{board.address}&tools=/opt/failing") as device:
        yield device


def test_it_describes_the_board(device):
    info = device.info
    assert (info.arch, info.engine, info.vector_bits) == ("riscv64", "tools", 128)
    assert "cannot import iree.runtime" in info.engine_note
    assert info.versions["python"].startswith("3.13.")
    assert (info.cycle_source, info.cycle_scope) == ("emulated", "process")


def test_device_memory_across_frames(device):
    data = np.random.default_rng(0).integers(0, 256, (1 << 20) + 3, np.uint8)
    with device.put(data) as tensor:
        assert_array_equal(tensor.numpy(), data)


def test_longer_vectors_are_refused(device):
    with pytest.raises(boardrun.ModelError, match="at least 512 bits, but this device's have 128"):
        device.load(SQUARE, compile_flags=["--iree-llvmcpu-target-cpu-features=+m,+a,+f,+d,+v,+zvl512b"])


def test_a_module_that_fits_reaches_the_tool(device):
    with pytest.raises(boardrun.ModelError, match="cannot start the module: riscv_hwprobe syscall failed"):
        device.load(SQUARE)


@pytest.mark.skipif("BOARDRUN_RISCV64_TOOLS" not in os.environ, reason="BOARDRUN_RISCV64_TOOLS is not set")
def test_with_the_owners_iree_run_module(board, device):
    device.close()  # the board has one queue
    with Path(os.environ["BOARDRUN_RISCV64_TOOLS"], "iree-run-module").open("rb") as tool:
        upload = "mkdir tools && cat >tools/iree-run-module && chmod +x tools/*"
        subprocess.run(board.ssh_command(upload), stdin=tool, check=True)
    with boardrun.connect(f"{board.address}&tools=~/tools") as real:
        assert_array_equal(real.load(SQUARE).run(FOUR).outputs[0], FOUR**2)
        model = real.load(MATMUL)
        small, large = multiply(model, 128), multiply(model, 256)
        assert (large.cycle_source, large.cycle_scope) == ("emulated", "process")
        assert large.cycles - small.cycles > 256**3 / 64
