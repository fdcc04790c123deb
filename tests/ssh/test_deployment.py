"""From a login to a running agent, and the ways in which a board can fall short."""

import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
from click.testing import CliRunner

import boardrun
from boardrun.cli import main
from boardrun.links.deployment.board import ProbedBoard, Python
from boardrun.links.deployment.bundle import Bundle
from boardrun.links.deployment.installing import why_no_wheels
from support import REPOSITORY, require_program, wait_until
from support.modules import BASICS, FOUR, SQUARE, spin
from support.relay import Relay
from support.ssh_servers import dropbear_server, openssh_server

pytestmark = pytest.mark.slow


def assert_runs(address):
    with boardrun.connect(address, wait=60) as device:
        assert device.load(SQUARE).run(FOUR).outputs[0].tolist() == [1, 4, 9, 16]


def processes_on(server):
    """Whatever was started in one of this server's sessions."""
    found = psutil.process_iter(["environ", "status"])
    return [
        p for p in found if (p.info["environ"] or {}).get("HOME") == str(server.home) and p.info["status"] != "zombie"
    ]


def with_tools(folder, *names):
    """A login script that leaves only busybox and the named programs on the PATH."""
    tools = folder / "tools"
    tools.mkdir()
    for applet in ("sh", "uname"):
        (tools / applet).symlink_to(require_program("busybox"))
    for name in names:
        (tools / name).symlink_to(os.path.realpath(sys.executable))
    return f"export PATH={shlex.quote(str(tools))}"


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with openssh_server(tmp_path_factory.mktemp("sshd")) as server:
        (server.folder / "boardrun.toml").write_text(f'[devices.pi]\naddress = "{server.address}"')
        with chdir(server.folder):
            assert CliRunner().invoke(main, ["deploy", "pi"]).exit_code == 0
        yield server


def test_a_bare_noisy_dropbear_board_with_busybox(tmp_path):
    noise = "yes motd | head -c 3000000; yes warning | head -c 3000000 >&2"
    with dropbear_server(tmp_path, login_script=f"{noise}; {with_tools(tmp_path, 'python3')}") as server:
        assert_runs(server.address)
        wait_until(lambda: not processes_on(server))


def test_a_second_connection_sends_nothing_and_shows_no_token(deployed):
    with Relay(deployed.port) as relay, boardrun.connect(deployed.address_via(relay.port)) as device:
        assert relay.sent < 50_000
        token = device._session.stream.channel._metadata[0][1].split()[1]
        family = processes_on(deployed)
        assert token not in str([(process.cmdline(), process.environ()) for process in family])
        listening = [c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"]
        assert listening in (["127.0.0.1"], ["::ffff:127.0.0.1"])


def test_two_hosts_queue(deployed):
    with boardrun.connect(deployed.address) as device:
        with pytest.raises(boardrun.BusyError, match="held by"):
            boardrun.connect(deployed.address, wait=0.1)
        with pytest.raises(boardrun.BusyError, match="held by this same process"):
            boardrun.connect(deployed.address)
        assert boardrun.info(deployed.address).holder == device.info.holder


def test_a_cut_upload_then_two_deployments_at_once_then_removal(tmp_path):
    folder = tmp_path / 'it\'s $(mine) & "yours"'
    option = f"&dir={quote(str(folder))}"
    with openssh_server(tmp_path) as server:
        with (
            Relay(server.port, cut_after=5_000_000) as relay,
            pytest.raises(boardrun.ConnectError, match="installing the agent"),
        ):
            boardrun.connect(server.address_via(relay.port) + option)
        wait_until(lambda: not processes_on(server))
        (folder / "agent-partial-left-by-a-power-cut").mkdir()
        (folder / "agent-notes").write_text("the user's own")

        with ThreadPoolExecutor() as threads:
            list(threads.map(assert_runs, [server.address + option] * 2))
        assert len(list(folder.glob("agent-*"))) == 2

        with boardrun.connect(server.address + option):
            refused = CliRunner().invoke(main, ["deploy", server.address + option, "--remove"])
            assert (refused.exit_code, "in use" in refused.output) == (3, True)
        wait_until(lambda: not processes_on(server))
        assert CliRunner().invoke(main, ["deploy", server.address + option, "--remove"]).exit_code == 0
        assert os.listdir(folder) == ["agent-notes"]


@pytest.mark.parametrize("fault", ["cut", pytest.param("frozen", marks=pytest.mark.long)])
def test_a_link_lost_during_a_run(deployed, fault):
    with Relay(deployed.port) as relay, ThreadPoolExecutor() as threads:
        with boardrun.connect(deployed.address_via(relay.port)) as device:
            call = threads.submit(spin, device.load(BASICS))
            wait_until(lambda: len(processes_on(deployed)) >= 3 and not call.done())
            relay.cut() if fault == "cut" else setattr(relay, "frozen", True)
            with pytest.raises(boardrun.ConnectError, match="lost the connection"):
                call.result(60)
        wait_until(lambda: not processes_on(deployed), 60)
    assert_runs(deployed.address)


def test_a_killed_host_leaves_nothing_running(deployed):
    script = (
        "import sys, boardrun; d = boardrun.connect(sys.argv[1]); m = d.load(sys.argv[2]); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, deployed.address, BASICS], stdin=-1, stdout=-1) as host:
        host.stdout.readline()
        assert len(processes_on(deployed)) == 3
        host.kill()
    wait_until(lambda: not processes_on(deployed))


def test_no_python(tmp_path):
    with (
        openssh_server(tmp_path, login_script=with_tools(tmp_path)) as server,
        pytest.raises(boardrun.ConnectError, match=r"probing the board: .*Python 3.10 or later.*no python3"),
    ):
        boardrun.connect(server.address)


@pytest.mark.parametrize(
    ("python", "message"),
    [
        (Python("python3", (3, 9), 64, (2, 31)), "has Python 3.9"),
        (Python("python3", (3, 11), 64, (2, 26)), "has glibc 2.26"),
        (Python("python3", (3, 11), 64, None), "musl"),
        (Python("python3", (3, 11), 32, (2, 36)), "32-bit"),
    ],
)
def test_systems_that_the_wheels_do_not_fit(python, message):
    assert message in why_no_wheels(ProbedBoard("aarch64", python))


@pytest.mark.parametrize(
    ("mount", "message"),
    [
        ("size=20m", r"needs .* MiB in .*has 20.0 MiB free"),
        ("ro", "Read-only file system"),
        ("nr_inodes=50", "No space left"),
    ],
)
def test_a_full_or_read_only_disk(tmp_path, mount, message):
    disk = tmp_path / "disk"
    disk.mkdir()
    inside = f'mount -t tmpfs -o {mount} none {shlex.quote(str(disk))} && eval "$SSH_ORIGINAL_COMMAND"'
    with (
        openssh_server(
            tmp_path, login_script=f"exec {require_program('unshare')} -rm sh -c {shlex.quote(inside)}"
        ) as server,
        pytest.raises(boardrun.ConnectError, match=f"installing the agent.*{message}"),
    ):
        boardrun.connect(f"{server.address}&dir={quote(str(disk))}")


@pytest.mark.long
def test_a_lab_with_no_internet_follows_the_error(tmp_path):
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    with openssh_server(tmp_path) as server:
        address = f"{server.address}&wheels={quote(str(wheels))}"
        with pytest.raises(boardrun.ConnectError, match="collecting the agent's wheels") as error:
            boardrun.connect(address)
        download = shlex.split(str(error.value).splitlines()[-1].replace("DIR", "wheels"))
        subprocess.run([sys.executable, "-m", *download], cwd=tmp_path, check=True)
        assert_runs(address)


def test_an_installed_wheel_makes_the_same_bundle(tmp_path):
    uv = shutil.which("uv", path=Path(sys.executable).parent)
    subprocess.run(
        [uv, "pip", "install", "-q", "--no-deps", f"--python={sys.executable}", f"--target={tmp_path}", REPOSITORY],
        check=True,
    )
    script = "from boardrun.links.deployment import bundle as b; print(b.__file__, b.Bundle('aarch64', (3, 11)).prefix)"
    file, name = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert file.startswith(str(tmp_path))
    assert name == Bundle("aarch64", (3, 11)).prefix
