"""Agents that know nothing of each other share a board's queue."""

import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import boardrun
from boardrun_agent.queue.board_queue import BoardQueue, LocalSockets
from support import require_program, wait_until
from support.agents import running_agent


@pytest.fixture(autouse=True)
def _own_queue(monkeypatch):
    monkeypatch.setenv("BOARDRUN_QUEUE", secrets.token_hex(4))


@pytest.mark.slow
def test_two_agents_serve_in_order_and_a_killed_one_holds_nothing(tmp_path_factory):
    served = []

    def take_turn(agent, number):
        with agent.connect():
            served.append(number)

    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(6))
        first, *others = (
            stack.enter_context(running_agent(tmp_path_factory.mktemp("a"), "--board-queue")) for _ in "abc"
        )
        holder = stack.enter_context(first.connect())
        with pytest.raises(boardrun.BusyError, match=r"held by .*\(pid"):
            others[0].connect(wait=0.2)
        assert others[1].info().holder == holder.info.holder
        for number in range(6):
            wait_until(lambda number=number: first.info().waiting == number)
            threads.submit(take_turn, others[number % 2], number)
        wait_until(lambda: first.info().waiting == 6)
        assert served == []
        first.process.kill()
        wait_until(lambda: len(served) == 6 and others[0].info().holder is None)
    assert served == list(range(6))


def test_a_waiter_that_leaves_lets_nobody_jump_the_holder():
    queue = BoardQueue(LocalSockets, os.environ["BOARDRUN_QUEUE"])
    with ExitStack() as holding, ExitStack() as leaving:
        assert holding.enter_context(queue.join("zoë / 1 " + "é" * 80)).ahead() is None
        leaving.enter_context(queue.join("second"))
        with queue.join("third") as third:
            assert (third.ahead().holder[:9], third.ahead().waiting) == ("zoë / 1 é", 1)
            leaving.close()
            assert third.ahead().waiting == 0
            holding.close()
            assert third.ahead() is None
            assert queue.occupancy().holder == "third"


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be two users")
def test_another_user_is_kept_out():
    claim = "import socket, sys; socket.socket(socket.AF_UNIX).bind(b'\\0' + sys.argv[1].encode())"
    nobody = [require_program("setpriv"), "--reuid=65534"]  # subprocess's user= would fork, which gRPC cannot bear
    command = [*nobody, require_program("/usr/bin/python3"), "-c", claim, f"{os.environ['BOARDRUN_QUEUE']}/lock"]
    with BoardQueue(LocalSockets, os.environ["BOARDRUN_QUEUE"]).join("root") as ticket:
        ticket.ahead()
        assert b"Address already in use" in subprocess.run(command, cwd="/", capture_output=True).stderr
    subprocess.run(command, cwd="/", check=True)
