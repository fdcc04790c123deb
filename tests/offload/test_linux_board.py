"""The offload engine over ssh://, on emulated Linux boards that have no Python."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from click.testing import CliRunner

import boardrun
from boardrun.cli import main
from boardrun.links.qemu.machines import RISCV64
from support import wait_until
from support.boards import MATMUL, armv7_board, emulated_board, multiply
from support.modules import BASICS, FOUR, crash, spin
from support.relay import Relay
from support.weighty import weighty_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["riscv64", pytest.param("armv7", marks=pytest.mark.long)])
def board(request, tmp_path_factory):
    if request.param == "riscv64":
        yield request.getfixturevalue("bare_riscv64_board")
    else:
        with armv7_board(tmp_path_factory.mktemp("armv7")) as board:
            yield board


@contextmanager
def relayed(board, tmp_path):
    """A relay, and the board's address through it."""
    config = tmp_path / "config"
    config.write_text(f"HostKeyAlias [127.0.0.1]:{board.emulated.port}\n")
    with Relay(board.emulated.port) as relay:
        yield (
            relay,
            board.address.replace(f":{board.emulated.port}?", f":{relay.port}?").replace("/dev/null", str(config)),
        )


def monitors(board):
    return board.run("cat /proc/[0-9]*/comm 2>/dev/null; true").count("monitor-linux")


def test_counts_crashes_and_the_queue(board):
    with boardrun.connect(board.address) as device:
        assert (device.info.engine, device.info.cycle_source) == ("offload", "emulated")
        assert "runtime" in device.info.engine_note
        with device.load(MATMUL) as model:
            counts = [multiply(model, 128).cycles for _ in range(4)][1:]
            events = ["context-switches"] if device.info.arch == "riscv64" else ["page-faults"]
            benchmark = model.benchmark(function="matmul128", runs=2, cold=True, events=events)
        assert benchmark.median.instructions == pytest.approx(counts[0], rel=0.02)
        assert 0 <= benchmark.median.events[events[0]] < 100
        assert benchmark.conditions.before.load is not None
        assert 128**3 / 64 < min(counts) <= max(counts) < 1.02 * min(counts)
        with pytest.raises(boardrun.CrashError, match=r"kernel gather_dispatch.*SIGSEGV"):
            crash(device.load(BASICS))
        with pytest.raises(boardrun.BusyError, match=r"held by .*\(pid"):
            boardrun.connect(board.address, wait=0.1)
    wait_until(lambda: not monitors(board))


def test_weights_cross_the_link_once(board, tmp_path):
    options, table = weighty_model(tmp_path, 1024, as_parameters=True)

    def bytes_sent():
        before = relay.sent
        with device.load(**options) as model:
            np.testing.assert_array_equal(model.run(5).outputs[0], 2 * table[5])
        return relay.sent - before

    with relayed(board, tmp_path) as (relay, address), boardrun.connect(address) as device:
        assert bytes_sent() > table.nbytes > 5 * bytes_sent()
        board.run("for file in .boardrun/weights/*; do printf rot | dd of=$file seek=11 conv=notrunc; done 2>&1")
        assert bytes_sent() > table.nbytes


def test_an_emptied_monitor_on_the_board_is_installed_again(board):
    boardrun.info(board.address)
    wait_until(lambda: not monitors(board))
    board.run("for file in .boardrun/monitor-linux-*; do : > $file; done")
    assert boardrun.info(board.address).engine == "offload"


def lose_the_link_inside_a_kernel(board, folder, fault):
    with (
        relayed(board, folder) as (relay, address),
        ThreadPoolExecutor() as threads,
        boardrun.connect(address) as device,
    ):
        model, before = device.load(BASICS), relay.sent
        call = threads.submit(spin, model)
        wait_until(lambda: relay.sent > before + 300)
        fault(relay)
        with pytest.raises(boardrun.ConnectError, match="lost the connection"):
            call.result(90)
        wait_until(lambda: not monitors(board), 60)


def test_a_cut_link_frees_the_board(board, tmp_path):
    lose_the_link_inside_a_kernel(board, tmp_path, Relay.cut)


@pytest.mark.long
def test_a_frozen_link_frees_the_board(tmp_path):
    with emulated_board(RISCV64, options=["-smp", "1"]) as board:  # without -icount, its clock keeps real time
        lose_the_link_inside_a_kernel(board, tmp_path, lambda relay: setattr(relay, "frozen", True))


@pytest.mark.long
def test_a_waiter_gets_its_turn_and_removal_leaves_nothing(board):
    address = f"{board.address}&dir=~/it's $odd"

    def square():
        with boardrun.connect(address) as device:
            return device.load(BASICS).run(FOUR, FOUR, function="mul").outputs[0]

    assert CliRunner().invoke(main, ["deploy", address]).exit_code == 0
    with ThreadPoolExecutor() as threads, boardrun.connect(board.address) as holder:
        waiter = threads.submit(square)
        wait_until(lambda: boardrun.info(board.address).waiting == 1, 120)
        holder.close()
        np.testing.assert_array_equal(waiter.result(120), FOUR * FOUR)
    assert "odd" in board.run("ls")
    assert CliRunner().invoke(main, ["deploy", address, "--remove"]).exit_code == 0
    assert "odd" not in board.run("ls")
