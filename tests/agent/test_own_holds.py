"""A process that connects to a device which it holds already."""

import gc
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import boardrun
from support import wait_until
from support.agents import running_agent
from support.commands import cli
from support.modules import FOUR, SQUARE

pytestmark = pytest.mark.timeout(120)  # a failure here is a wait without end
OWN = r"(?s)held by this same process.*close\(\)"


@pytest.mark.parametrize("wait", [None, 0, 0.1])
def test_a_second_connection_says_so_and_leaves_the_first_alone(agent, wait):
    with agent.connect() as device:
        for connect in (boardrun.connect, boardrun.ExecutionSession):
            with pytest.raises(boardrun.BusyError, match=OWN):
                connect(f"grpc://localhost:{agent.port}", token=agent.token, wait=wait)
        assert device.put(FOUR).numpy().tolist() == [1, 2, 3, 4]
    agent.connect().close()


def test_through_another_agent_of_the_same_board(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("BOARDRUN_QUEUE", secrets.token_hex(4))
    with (
        running_agent(tmp_path_factory.mktemp("a"), "--board-queue") as first,
        running_agent(tmp_path_factory.mktemp("b"), "--board-queue") as second,
        first.connect(),
        pytest.raises(boardrun.BusyError, match=OWN),
    ):
        second.connect()


def test_threads_take_turns(agent):
    with ThreadPoolExecutor() as threads:
        with agent.connect():
            waiter = threads.submit(agent.connect)
            wait_until(lambda: agent.info().waiting == 1)
        waiter.result().close()


def test_a_device_that_an_ended_thread_took(agent):
    with ThreadPoolExecutor() as threads:
        device = threads.submit(agent.connect).result()
    with device, pytest.raises(boardrun.BusyError, match=OWN):
        agent.connect()


def test_a_wait_lasts_until_another_thread_closes_it(agent, caplog):
    def close_once_queued():
        wait_until(lambda: agent.info().waiting == 1)
        device.close()

    with agent.connect() as device:
        threading.Thread(target=close_once_queued).start()
        agent.connect(wait=60).close()
    assert "held by this same process" in caplog.text


@pytest.mark.parametrize("wait", [None, 0])
def test_garbage_is_collected_and_not_blamed(agent, wait):
    gc.disable()
    try:
        cycle = [agent.connect()]
        cycle.append(cycle)
        del cycle
        assert agent.info().holder
        agent.connect(wait=wait).close()
    finally:
        gc.enable()


def test_another_holder_with_the_same_name_is_not_mistaken_for_us(agent, tmp_path):
    """Another thread has the same user, host and pid, as a process in another container may."""
    with running_agent(tmp_path) as other, other.connect(), ThreadPoolExecutor() as threads:
        with threads.submit(agent.connect).result(), pytest.raises(boardrun.BusyError) as caught:
            agent.connect(wait=0)
        assert "same process" not in str(caught.value)


def test_a_command_does_not_wait_in_its_threads_for_a_board_that_its_caller_holds(agent, monkeypatch):
    monkeypatch.setenv("BOARDRUN_TOKEN", agent.token)
    monkeypatch.setattr("boardrun.workflows.concurrently._needs_this_host", lambda _: False)  # as for real boards
    spellings = ["-d", agent.address, "-d", f"grpc://localhost:{agent.port}"]
    with agent.connect():
        assert cli("bench", SQUARE, *spellings, "--runs=1", status=3).stderr.count("held by this same process") == 2
