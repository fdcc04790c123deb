"""Boards with a 64-bit Arm kernel, on which the agent cannot run."""

import pytest

import boardrun
from support.boards import ARMV7_ON_AARCH64, MATMUL, arm64_board, emulated_board, multiply
from support.modules import BASICS, crash

pytestmark = pytest.mark.long


def assert_offloads(address, arch, reason):
    with boardrun.connect(address) as device:
        assert (device.info.engine, device.info.arch) == ("offload", arch)
        assert reason in device.info.engine_note
        assert "neon" in device.info.features
        result = multiply(device.load(MATMUL), 128)
        assert (result.cycle_source, result.cycle_scope) == ("emulated", "kernels")
        assert result.cycles == sum(kernel.cycles for kernel in result.kernels)
        assert 128**3 / 8 < result.cycles < 2 * 128**3  # without NEON it takes more
        with pytest.raises(boardrun.CrashError, match=r"kernel gather_dispatch.*SIGSEGV"):
            crash(device.load(BASICS))


def test_32_bit_programs_on_a_64_bit_kernel():
    with emulated_board(ARMV7_ON_AARCH64) as board:
        assert board.run("uname -m; python3 -c 'import json' 2>&1 | tail -n 1").split("\n")[:2] == [
            "aarch64",
            "ModuleNotFoundError: No module named 'json'",
        ]
        assert_offloads(board.address, "armv7", "its programs are 32-bit")
        board.run("rm /usr/bin/python3*", "root")
        assert_offloads(board.address, "armv7", "its programs are 32-bit")


def test_a_board_that_lacks_more_and_more(caplog):
    with arm64_board(deployed=False) as board:
        board.run("mkdir /small && mount -t tmpfs -o size=20m none /small", "root")
        assert_offloads(f"{board.address}&dir=/small", "aarch64", "make room")
        assert "using the offload engine" in caplog.text
        with pytest.raises(boardrun.ConnectError, match="make room"):
            boardrun.connect(f"{board.address}&dir=/small&engine=native")
        for path, reason in [
            ("/usr/lib/*/libstdc++*", "needs libstdc++"),
            ("/usr/lib/python3*/json", "lacks json"),
            ("/usr/bin/python3*", "no python3"),
        ]:
            board.run(f"rm -r {path}", "root")
            assert reason in boardrun.info(board.address).engine_note
        assert_offloads(board.address, "aarch64", "no python3")

        with boardrun.connect(board.address), pytest.raises(boardrun.ConnectError, match=r"a monitor in .* is in use"):
            boardrun.deploy(board.address, remove=True)
        boardrun.deploy(board.address, remove=True)
        assert board.run("ls -A") == ""
