"""Scripts on a board whose login shell is as awkward as can be."""

import hashlib
import itertools
import random
import shlex
import time

import pytest

from boardrun import ConnectError
from boardrun.links.address import parse_address
from boardrun.links.shell_boards import open_shell
from boardrun.shells.ssh import connection
from support import require_program
from support.relay import Relay
from support.ssh_servers import dropbear_server, home_on, openssh_server

DATA = random.Random(0).randbytes(1 << 20)
ENDLESS = itertools.repeat(DATA)


@pytest.fixture(scope="module", params=[openssh_server, dropbear_server])
def server(request, tmp_path_factory):
    """OpenSSH leads to the system's sh, and dropbear to busybox alone."""
    script = "printf 'Welcome'; printf 'a warning' >&2"
    if request.param is dropbear_server:
        tools = tmp_path_factory.mktemp("busybox")
        for name in ("sh", "cat", "sha256sum", "sleep", "head"):
            (tools / name).symlink_to(require_program("busybox"))
        script += f"; PATH={tools}"
    with request.param(tmp_path_factory.mktemp("server"), login_script=script) as running:
        yield running


@pytest.fixture
def login(server):
    with open_shell(parse_address(server.address)) as login:
        yield login


def test_script_is_not_read_by_the_login_shell(server, login):
    word = 'it\'s "$HOME" `x` \\ ! é\n}'
    assert login.run(f'printf %s {shlex.quote(word)} "$HOME" # comment', "testing") == f"{word}{server.home}"


def test_input_reaches_the_script_and_is_never_run(login):
    assert login.run("sha256sum", "testing", data=[DATA, b"", DATA]).split()[0] == hashlib.sha256(DATA * 2).hexdigest()
    assert login.run("echo done", "testing", data=[b"echo run\n"]) == "done\n"


def test_conversation_in_binary(login):
    with login.start("echo ready; exec cat", "testing") as command:
        assert command.read_line(10) == "ready"
        command.write(DATA)
        echoed = b""
        while len(echoed) < len(DATA):
            echoed += command.read(50_000, 10)
        assert echoed == DATA
        with pytest.raises(ConnectError, match=r"testing: no progress for 0\.1 s"):
            command.read_line(0.1)


def test_end_of_a_command(login):
    with login.start("printf last; echo why >&2; exit 3", "testing") as command:
        for call in (lambda: command.read_line(10), lambda: command.write(b"x")):
            with pytest.raises(ConnectError, match=r"testing: the command ended with status 3; the board said: why$"):
                call()
        assert [command.read(10, 10), command.read(10, 10)] == [b"last", b""]


def test_leaving_waits_for_the_command(server, login):
    with login.start("cat; sleep 0.2; : >tidied", "testing"):
        pass
    assert (server.home / "tidied").exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("head -c 100000 >/dev/null; echo disk full >&2; exit 1", "status 1; the board said: disk full$"),
        ("kill -ILL $$", "killed by SIGILL$"),
        ("if", "(?i)syntax error"),
    ],
)
def test_failure_during_an_upload(login, script, message):
    with pytest.raises(ConnectError, match=message):
        login.run(script, "uploading", data=ENDLESS)
    assert login.run("echo again", "testing") == "again\n"


@pytest.mark.slow
def test_timeout_counts_only_time_without_progress(login):
    assert login.run("for n in 1 2 3 4 5 6; do sleep 0.2; printf $n; done", "testing", timeout=1) == "123456"
    for data in ((), ENDLESS):
        with pytest.raises(ConnectError, match="no progress"):
            login.run("sleep 1", "testing", data=data, timeout=0.2)


@pytest.mark.slow
def test_more_noise_than_the_window_holds(tmp_path):
    noise = "head -c 18000000 /dev/zero >&2; yes | head -c 18000000"
    with openssh_server(tmp_path, login_script=noise) as server, open_shell(parse_address(server.address)) as login:
        assert login.run("head -c 18000000 /dev/zero >&2; cat", "testing", data=[b"clean"]) == "clean"


def test_login_shell_that_joins_its_streams(tmp_path):
    with openssh_server(tmp_path, login_script="exec 2>&1") as server:
        assert home_on(server.address) == server.home


def test_account_without_a_shell(tmp_path):
    with (
        openssh_server(tmp_path, login_script="echo This account is locked; exit 1") as server,
        pytest.raises(ConnectError, match=r"login shell ended with status 1.*This account is locked"),
    ):
        home_on(server.address)


def test_link_cut(server):
    with (
        Relay(server.port, cut_after=500_000) as relay,
        open_shell(parse_address(server.address_via(relay.port))) as login,
        login.start("cat", "waiting") as waiting,
    ):
        with pytest.raises(ConnectError, match="uploading: the connection was lost"):
            login.run("cat >/dev/null", "uploading", data=ENDLESS)
        with pytest.raises(ConnectError, match="waiting: the connection was lost"):
            waiting.read(1, 10)
        with pytest.raises(ConnectError, match="later: the connection was lost"):
            login.run("true", "later")


@pytest.mark.slow
def test_silent_link_is_told_from_a_quiet_command(server, monkeypatch):
    monkeypatch.setattr(connection, "_KEEPALIVE_SECONDS", 0.1)
    monkeypatch.setattr(connection, "_SILENCE_SECONDS", 1.0)

    def freezing():
        relay.frozen = True
        yield from ENDLESS

    with Relay(server.port) as relay, open_shell(parse_address(server.address_via(relay.port))) as login:
        time.sleep(1.5)
        with pytest.raises(ConnectError, match=r"uploading: .*has not answered for 1 s"):
            login.run("cat >/dev/null", "uploading", data=freezing(), timeout=600)
