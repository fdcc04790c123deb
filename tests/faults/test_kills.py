"""A fault at a random point of each phase gives an error or the right output, and leaves nothing behind."""

import gc
import os
import random
import shlex
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

import boardrun
from boardrun_proto import messages as pb
from support import REPOSITORY, require_program, wait_until
from support.agents import running_agent
from support.leftovers import assert_whole, processes_with, shared_mappings
from support.modules import BASICS, compiled
from support.raw import raw_session
from support.relay import Relay
from support.ssh_servers import openssh_server
from support.weighty import weighty_model
from support.workload import PHASES, TABLE_SHAPE, work

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]

# An idle agent never collects garbage, so what only a collection would free counts as left behind.
AGENT = (sys.executable, "-c", "import gc; from boardrun_agent.main import main; gc.disable(); main()")


def rounds(quick, long):
    return pytest.mark.parametrize("count", [quick, pytest.param(long, marks=pytest.mark.long)])


def write_modules(folder, info):
    options, _ = weighty_model(folder, TABLE_SHAPE[0], as_parameters=True)
    for name, source in (("basics", BASICS), ("weighty", options["path_or_bytes"])):
        (folder / f"{name}.vmfb").write_bytes(compiled(source, info))
    return folder


@pytest.fixture(scope="module")
def modules(tmp_path_factory, local_device):
    return write_modules(tmp_path_factory.mktemp("modules"), local_device.info)


@pytest.fixture(scope="module")
def points(modules, agent):
    """Yields a seed, a phase, and a delay within the time that the phase takes on this machine."""
    starts = []
    with agent.connect() as device:
        work(device, modules, 0, lambda _: starts.append(time.monotonic()))
    seconds = [end - start for start, end in pairwise(starts)]

    def choose(count):
        for seed in range(count):
            at = seed % len(PHASES)
            yield seed + 1, PHASES[at], random.Random(count + seed).uniform(0, seconds[at])

    return choose


@pytest.fixture(scope="module")
def uncollected(tmp_path_factory):
    with running_agent(tmp_path_factory.mktemp("agent"), command=AGENT) as agent:
        yield agent


@pytest.fixture
def temporary(tmp_path, monkeypatch, modules, points):
    """The $TMPDIR of all that the test starts, which also marks its processes."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def local_store(tmp_path, monkeypatch, temporary):
    monkeypatch.setenv("BOARDRUN_CACHE", str(tmp_path))
    return tmp_path / "store"


def is_hurt(device, modules, point, fault, expected):
    """Whether the work, with `fault` at that point, ends in the `expected` error. Anything else must be right."""
    seed, phase, delay = point
    timer = threading.Timer(delay, fault)
    try:
        work(device, modules, seed, lambda started: started == phase and timer.start())
    except expected:
        return True
    finally:
        timer.join()
    return False


def kill_a_client(address, modules, point):
    seed, phase, delay = point
    command = [sys.executable, "-m", "support.workload", address, modules, str(seed)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=REPOSITORY / "tests") as client:
        try:
            assert f"{phase}\n".encode() in client.stdout
            time.sleep(delay)
            assert client.poll() is None
        finally:
            client.kill()


def assert_nothing_is_left(temporary):
    wait_until(lambda: not processes_with(temporary))
    assert not list(temporary.iterdir())


@contextmanager
def holding_no_more(process):
    """Afterwards, it has no more descriptors, shared mappings or descendants than before."""

    def held():
        gc.collect()
        return process.num_fds(), shared_mappings(process), len(process.children(recursive=True))

    before = held()
    yield
    with suppress(AssertionError):
        wait_until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
    assert all(now <= then for now, then in zip(held(), before, strict=True)), (before, held())


@contextmanager
def surviving(agent, modules, store):
    """The agent comes through as it was, and serves on."""
    with agent.connect() as device:
        work(device, modules, 0)
    with holding_no_more(psutil.Process(agent.process.pid)):
        yield
        with agent.connect(wait=20) as device:
            work(device, modules, 1)
    assert_whole(store)
    assert "Traceback" not in agent.log


@rounds(8, 60)
def test_killed_workers(tmp_path, modules, points, count):
    def kill_workers():
        for worker in wait_until(agent.workers):
            with suppress(psutil.NoSuchProcess):
                worker.kill()

    with (
        running_agent(tmp_path, command=AGENT) as agent,
        surviving(agent, modules, tmp_path / "store"),
        agent.connect() as device,
    ):
        hurt = []
        for point in points(count):
            with device.load(modules / "basics.vmfb"):  # so that there is always one to kill
                hurt.append(is_hurt(device, modules, point, kill_workers, boardrun.CrashError))
        assert any(hurt)


@rounds(4, 20)
def test_killed_clients(tmp_path, modules, points, count):
    with running_agent(tmp_path, command=AGENT) as agent, surviving(agent, modules, tmp_path / "store"):
        for point in points(count):
            kill_a_client(f"{agent.address}?token_file={tmp_path / 'token'}", modules, point)


@pytest.mark.parametrize("ending", ["lost", "crashed", "cancelled"])
def test_a_call_that_ends_badly_leaves_no_arena(uncollected, modules, ending):
    process = psutil.Process(uncollected.process.pid)
    uncollected.connect().close()
    with holding_no_more(process), raw_session(uncollected) as session:
        session.load((modules / "basics.vmfb").read_bytes())
        run = pb.Run(model=1, function="spin", inputs=[{"tensor": {"dtype": "int32", "shape": [1]}}])
        session.send(pb.Operation(run=run), data=b"" if ending == "lost" else (2**30).to_bytes(4, "little"))
        wait_until(lambda: shared_mappings(process))
        if ending == "crashed":
            uncollected.workers()[0].kill()
            assert session.receive(1)[0][0].error.code == pb.Error.CRASHED
        else:
            session.responses.cancel()


@rounds(3, 16)
def test_killed_agents(temporary, local_store, modules, points, count):
    hurt = []
    with holding_no_more(psutil.Process()):
        for point in points(count):
            with boardrun.connect("local") as device:
                (agent,) = [process for process in processes_with(temporary) if process.ppid() == os.getpid()]
                hurt.append(is_hurt(device, modules, point, agent.kill, boardrun.ConnectError))
            assert_nothing_is_left(temporary)
            assert_whole(local_store)
    assert any(hurt)


def test_an_agent_killed_in_an_upload_leaves_no_part_of_it(tmp_path, temporary, modules):
    with running_agent(tmp_path) as agent, raw_session(agent) as session:
        session.send(pb.Operation(put_file={"file": {"sha256": "0" * 64, "size": 100}}), data=bytes(50))
        wait_until(lambda: list((tmp_path / "store").iterdir()))
        agent.process.kill()
        assert_nothing_is_left(temporary)
    assert not list((tmp_path / "store").iterdir())


@rounds(1, 8)
def test_killed_hosts_of_local_agents(temporary, local_store, modules, points, count):
    for point in points(count):
        kill_a_client("local", modules, point)
        assert_nothing_is_left(temporary)
        assert_whole(local_store)


@rounds(1, 4)
def test_killed_hosts_of_emulated_cores(tmp_path, temporary, points, count):
    require_program("qemu-system-riscv64")
    modules = write_modules(tmp_path, boardrun.info("qemu:riscv64"))
    for point in points(count):
        kill_a_client("qemu:riscv64", modules, point)
        assert_nothing_is_left(temporary)


@rounds(2, 12)
def test_cut_ssh_links(tmp_path, modules, points, count):
    (temporary := tmp_path / "tmp").mkdir()
    hurt = []
    with (
        openssh_server(tmp_path, login_script=f"export TMPDIR={shlex.quote(str(temporary))}") as server,
        holding_no_more(psutil.Process()),
    ):
        for point in points(count):
            with Relay(server.port) as relay, boardrun.connect(server.address_via(relay.port), wait=20) as device:
                assert processes_with(temporary)
                hurt.append(is_hurt(device, modules, point, relay.cut, boardrun.ConnectError))
            assert_nothing_is_left(temporary)
            (store,) = server.home.rglob("store")
            assert_whole(store)
    assert any(hurt)


@rounds(8, 60)
def test_full_disks(tmp_path, modules, points, count):
    def fill():
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))

    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=10m none "$0" && TMPDIR=$0 exec "$@"'
    command = (require_program("unshare"), "-rm", "sh", "-c", script, disk, *AGENT)
    with running_agent(tmp_path, f"--store={disk / 'store'}", command=command) as agent:
        inside = Path(f"/proc/{agent.process.pid}/root{disk}")
        filler, hurt = inside / "filler", []
        with surviving(agent, modules, inside / "store"), agent.connect() as device:
            for point in points(count):
                for stored in (inside / "store").iterdir():  # or eviction would make room
                    stored.unlink()
                hurt.append(is_hurt(device, modules, point, fill, boardrun.ModelError))
                assert_whole(inside / "store")
                filler.unlink()
        assert any(hurt)
        assert [path.name for path in inside.iterdir()] == ["store"]
