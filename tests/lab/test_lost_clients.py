"""Nobody has to clear a lock in the morning."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import boardrun
from support import wait_until
from support.agents import running_agent
from support.modules import BASICS, spin
from support.relay import Relay

HOLD = """import sys, boardrun
device = boardrun.connect(sys.argv[1])
model = device.load(sys.argv[2])
print(flush=True)
model.run([2**30], function="spin")
"""


@contextmanager
def holder(agent, port=None):
    address = f"grpc://127.0.0.1:{port or agent.port}?token_file={agent.folder / 'token'}"
    with subprocess.Popen([sys.executable, "-c", HOLD, address, BASICS], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_a_killed_client_frees_its_device_within_2_s(agent):
    with holder(agent) as process:
        wait_until(lambda: agent.workers()[0].cpu_times().user > 0.05)
        process.kill()
        agent.connect(wait=2).close()


def lose_a_client(folder, is_frozen):
    with running_agent(folder) as agent, Relay(agent.port) as relay, holder(agent, relay.port) as process:
        process.send_signal(signal.SIGSTOP) if is_frozen else setattr(relay, "frozen", True)
        agent.connect(wait=45).close()
        assert not agent.workers()


def run_silently(folder):
    with running_agent(folder) as agent, agent.connect() as device:
        model = device.load(BASICS)
        with pytest.raises(boardrun.DeadlineError):  # and no ConnectError
            spin(model, timeout=65)
        spin(model, 1)


@pytest.mark.long
def test_a_frozen_or_cut_off_client_is_dropped_and_a_silent_call_is_not(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("agent") for _ in range(3)]
    with ThreadPoolExecutor() as threads:
        frozen, cut_off = (
            threads.submit(lose_a_client, folders[0], True),
            threads.submit(lose_a_client, folders[1], False),
        )
        run_silently(folders[2])
        frozen.result(), cut_off.result()
