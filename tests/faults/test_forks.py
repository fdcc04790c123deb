"""A child of `os.fork()` never hangs, and never harms its parent's session."""

import subprocess
import sys

import pytest

from support import require_core_emulators, wait_until
from support.leftovers import processes_with
from support.modules import BASICS
from support.ssh_servers import openssh_server

pytestmark = pytest.mark.timeout(180)
START = """
import gc, multiprocessing, os, signal, sys, threading, numpy, boardrun
address, source = sys.argv[1:]
device = boardrun.connect(address)
model, tensor = device.load(source), device.put(numpy.ones(4))

def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(60)
        work()
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0

def tick():
    return int(model.run(function="tick", timeout=20).outputs[0])

def keep_calling():
    while not done.is_set():
        ticks.append(tick())

done, ticks = threading.Event(), []
caller = threading.Thread(target=keep_calling)

def connect_and_tick(_=None):
    with boardrun.connect("local") as own:
        return int(own.load(source).run(function="tick").outputs[0])
"""


def run(script, address):
    done = subprocess.run([sys.executable, "-c", START + script, address, BASICS], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout.splitlines()


@pytest.fixture(params=["local", "grpc", "ssh", "qemu:riscv64"])
def address(request, tmp_path):
    if request.param == "ssh":
        with openssh_server(tmp_path) as server:
            yield server.address
    elif request.param == "grpc":
        agent = request.getfixturevalue("agent")
        yield f"{agent.address}?token_file={agent.folder / 'token'}"
    else:
        if request.param != "local":
            require_core_emulators()
        yield request.param


def test_whatever_a_child_does_the_parent_goes_on(address):
    script = """
def use():
    for attempt in (tick, tensor.numpy, lambda: device.load(source), lambda: list(results)):
        try:
            attempt()
        except boardrun.ConnectError as error:
            print(error, flush=True)

def close():
    model.close(), tensor.free(), device.close(), gc.collect()

assert tick() == 1
results = model.run_many([([3000],)] * 6, function="spin")
next(results)
for work in (use, int, close):
    in_child(work)
assert (len(list(results)), tick(), tensor.numpy().sum()) == (5, 2, 4)
assert device.load(source).run(function="tick").outputs == [1]
"""
    printed = run(script, address)
    assert len(printed) in (3, 4)  # the answers may all have come before the fork
    assert all("forked this one; connect again" in line for line in printed)


def test_a_pool_that_is_forked_with_a_device_open_is_refused_with_the_remedy():
    script = """
caller.start()
try:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(pool.map_async(connect_and_tick, range(4)).get(100))
except boardrun.ConnectError as error:
    print(error)
done.set(), caller.join()
assert ticks == list(range(1, len(ticks) + 1))
"""
    (printed,) = run(script, "local")
    assert 'get_context("spawn"), or fork while no device is open' in printed


def test_a_pool_that_is_forked_with_no_device_open_connects_for_itself():
    script = """
tick(), device.close()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(connect_and_tick, range(4)).get(100), connect_and_tick())
"""
    assert run(script, "local") == ["[1, 1, 1, 1] 1"]


def test_children_exit_cleanly_while_the_parent_calls():
    script = """
caller.start()
try:
    for _ in range(10):
        in_child(int)
finally:
    done.set(), caller.join()
print(ticks == list(range(1, len(ticks) + 1)))
"""
    assert run(script, "local") == ["True"]


@pytest.mark.parametrize("address", ["local", "qemu:riscv64"], indirect=True)
def test_a_child_does_not_keep_a_killed_parents_device_running(address, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = START + "os.fork() and os.kill(os.getpid(), 9)\nprint(os.getpid(), flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script, address, BASICS], stdin=-1, stdout=-1) as parent:
        child = int(parent.stdout.readline())
        wait_until(lambda: [process.pid for process in processes_with(tmp_path)] == [child])
