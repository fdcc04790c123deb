"""The agent on riscv64 itself, on Debian 13's Python, grpcio and protobuf."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import boardrun
from boardrun.cores.qemu.machines import RISCV64
from support.agents import WHEEL_TOOLS
from support.boards import MATMUL, emulated_board, multiply
from support.modules import FOUR, SQUARE
from support.riscv64_python import PACKAGES, riscv64_python_server

# No iree-run-module is published for riscv64. This fails as a real one does on an old kernel.
FAILING_TOOL = {"opt/failing/iree-run-module": "#!/bin/sh\necho riscv_hwprobe syscall failed >&2\nexit 1\n"}


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    """Its iree-run-module is the host's own."""
    with (
        riscv64_python_server(tmp_path_factory.mktemp("sshd")) as server,
        boardrun.connect(f"{server.address}&tools={WHEEL_TOOLS}") as device,
    ):
        yield device


@pytest.fixture(scope="module")
def board():
    with emulated_board(RISCV64, packages=PACKAGES, files=FAILING_TOOL) as board:
        board.run("chown -R board /usr/lib/python3*", "root")  # so that Python compiles each module only once
        yield board


@pytest.mark.slow
def test_it_describes_itself(device):
    info = device.info
    assert (info.arch, info.engine, info.vector_bits) == ("riscv64", "tools", 128)
    assert "cannot import iree.runtime" in info.engine_note
    assert info.versions["python"].startswith("3.13.")


@pytest.mark.slow
def test_device_memory_across_frames(device):
    data = np.random.default_rng(0).integers(0, 256, (1 << 20) + 3, np.uint8)
    with device.put(data) as tensor:
        assert_array_equal(tensor.numpy(), data)


@pytest.mark.slow
def test_longer_vectors_are_refused(device):
    with pytest.raises(boardrun.ModelError, match="at least 512 bits, but this device's have 128"):
        device.load(SQUARE, compile_flags=["--iree-llvmcpu-target-cpu-features=+m,+a,+f,+d,+v,+zvl512b"])


@pytest.mark.slow
def test_a_call_of_a_module_that_suits_any_cpu(device):
    model = device.load(SQUARE, compile_flags=["--iree-hal-local-target-device-backends=vmvx"])
    assert_array_equal(model.run(FOUR).outputs[0], FOUR**2)


@pytest.mark.long
def test_on_a_board_as_far_as_the_tool(board):
    with boardrun.connect(f"{board.address}&tools=/opt/failing") as device:
        assert (device.info.vector_bits, device.info.cycle_source, device.info.cycle_scope) == (
            0,
            "emulated",
            "process",
        )
        with pytest.raises(boardrun.ModelError, match="cannot start the module: riscv_hwprobe syscall failed"):
            device.load(SQUARE)


@pytest.mark.slow
@pytest.mark.skipif("BOARDRUN_RISCV64_TOOLS" not in os.environ, reason="BOARDRUN_RISCV64_TOOLS is not set")
def test_on_a_board_with_the_owners_iree_run_module(board):
    with Path(os.environ["BOARDRUN_RISCV64_TOOLS"], "iree-run-module").open("rb") as tool:
        upload = "mkdir tools && cat >tools/iree-run-module && chmod +x tools/*"
        subprocess.run(board.ssh_command(upload), stdin=tool, check=True)
    with boardrun.connect(f"{board.address}&tools=~/tools") as device:
        assert_array_equal(device.load(SQUARE).run(FOUR).outputs[0], FOUR**2)
        model = device.load(MATMUL)
        small, large = multiply(model, 128), multiply(model, 256)
        assert (large.cycle_source, large.cycle_scope) == ("emulated", "process")
        assert large.cycles - small.cycles > 256**3 / 64
