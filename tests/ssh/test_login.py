"""Reaching a server, and the user's SSH configuration."""

import logging
import shutil
import socket
import subprocess
import sys

import pytest

from boardrun import ConnectError, InputError
from boardrun.links.address import parse_address
from boardrun.links.shell_boards import open_shell
from support.relay import Relay
from support.ssh_servers import USER, dropbear_server, free_port, home_on, openssh_server
from support.ssh_servers import ssh_folder as ssh_folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with openssh_server(tmp_path_factory.mktemp("sshd")) as running:
        yield running


def alias(server, name, *lines, port=None):
    """A block of ssh_config that is all it takes to log in."""
    lines += ("HostName 127.0.0.1", f"Port {port or server.port}", f"User {USER}", f"IdentityFile {server.key}")
    return "\n  ".join([f"Host {name}", *lines, f"UserKnownHostsFile {server.known_hosts}", server.config.read_text()])


def test_alias_in_an_included_file(server, ssh_folder):
    (ssh_folder / "lab").write_text(alias(server, "Rpi5"))
    (ssh_folder / "config").write_text(f'Include "{ssh_folder}/lab"\n')
    with open_shell(parse_address("ssh://Rpi5?dir=x")) as login:
        assert (login.name, *login.network_address) == ("ssh://Rpi5", "127.0.0.1", server.port)
        assert login.run("pwd", "testing") == f"{server.home}\n"


def test_address_wins_over_config(server, ssh_folder):
    (ssh_folder / "config").write_text(alias(server, "pi", "User nobody", port=1))
    assert home_on(f"ssh://{USER}@pi:{server.port}") == server.home


def test_paths_with_spaces_and_tokens(server, ssh_folder):
    shutil.copy(server.key, ssh_folder / f"{USER} key")
    shutil.copy(server.known_hosts, ssh_folder / "lab hosts")
    lines = ['IdentityFile "~/.ssh/%r key"', f'UserKnownHostsFile /nowhere "{ssh_folder}/lab hosts"']
    (ssh_folder / "config").write_text("\n".join([*lines, server.config.read_text()]))
    assert home_on(server.address_with()) == server.home


@pytest.mark.parametrize(
    "jumps", [("ProxyJump none", "ProxyJump first,second"), ("ProxyJump first", "ProxyJump second")]
)
def test_two_jump_hosts(server, ssh_folder, tmp_path, jumps):
    with (
        openssh_server(tmp_path / "1", options=["MaxSessions 0"]) as first,
        dropbear_server(tmp_path / "2") as second,
        Relay(first.port) as to_first,
        Relay(second.port) as to_second,
    ):
        blocks = [alias(first, "first", port=to_first.port), alias(second, "second", jumps[0], port=to_second.port)]
        (ssh_folder / "config").write_text("".join([*blocks, alias(server, "pi", jumps[1])]))
        with open_shell(parse_address("ssh://pi")) as login:
            assert login.run("pwd; wc -c", "testing", data=[bytes(500_000)]) == f"{server.home}\n500000\n"
        assert to_first.sent > to_second.sent > 500_000


def test_jump_failures_name_the_hop(server, ssh_folder):
    blocks = [
        alias(server, "gate"),
        alias(server, "off", "ProxyJump gate", port=free_port()),
        alias(server, "behind", "ProxyJump off"),
        alias(server, "loop", "ProxyJump pool"),
        alias(server, "pool", "ProxyJump loop"),
    ]
    (ssh_folder / "config").write_text("".join(blocks))
    with pytest.raises(ConnectError, match=r"ssh://behind \(jump host gate\): jumping to .*could not connect"):
        home_on("ssh://behind")
    with pytest.raises(InputError, match="loop"):
        home_on("ssh://loop")


def test_proxy_command(server, ssh_folder):
    config = ssh_folder / "config"
    working = f"ProxyCommand ssh -F '{config}' -W %h:%p gate"
    broken = "ProxyCommand sh -c 'echo no VPN for %r >&2'"
    config.write_text(alias(server, "gate") + alias(server, "pi", working) + alias(server, "broken", broken))
    assert home_on("ssh://pi") == server.home
    with pytest.raises(ConnectError, match=f"connecting: .*said: no VPN for {USER}"):
        home_on("ssh://broken")


@pytest.mark.parametrize("start", [openssh_server, dropbear_server])
def test_ipv6(start, tmp_path):
    try:
        free_port("::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with start(tmp_path, host="::1") as server:
        assert home_on(server.address) == server.home


def test_without_the_ssh_program(server, ssh_folder, monkeypatch):
    shutil.copy(server.key, ssh_folder / "id_ed25519")
    (ssh_folder / "known_hosts").write_text(server.known_hosts.read_text().replace("test-board", "127.0.0.1"))
    (ssh_folder / "config").write_text("Port 1\n")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="config needs OpenSSH's `ssh` program"):
        home_on(server.address_with())
    (ssh_folder / "empty").touch()
    assert home_on(server.address_with(config=ssh_folder / "empty")) == server.home
    (ssh_folder / "config").unlink()
    assert home_on(server.address_with()) == server.home


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("ssh://-oProxyCommand=true", "expected a host or user name"),
        ("ssh://-v@127.0.0.1:1", "expected a host or user name"),
        ("ssh://$(true)@127.0.0.1:1", "expected a host or user name"),
        ("ssh://127.0.0.1:0", "expected a port"),
        ("ssh://127.0.0.1:1?key=/nowhere", "key= must name a file"),
        ("ssh://127.0.0.1:1?config=/nowhere", "config= must name a file"),
        ("ssh://127.0.0.1:1?known_hosts=", "known_hosts= must name a file"),
    ],
)
def test_bad_address(address, message):
    with pytest.raises(InputError, match=message):
        home_on(address)


def test_bad_config(ssh_folder):
    (ssh_folder / "config").write_text("\nHostNam x\n")
    with pytest.raises(InputError, match=r"config: line 2.*hostnam"):
        home_on("ssh://127.0.0.1:1")


def test_closed_port(server):
    with pytest.raises(ConnectError, match=r"connecting: port \d+ of 127.0.0.1: Connection refused; check"):
        home_on(server.address_via(free_port()))


@pytest.mark.slow
def test_listener_that_never_answers(ssh_folder, caplog):
    (ssh_folder / "config").write_text("ConnectTimeout 1\n")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ConnectError, match="no answer within 1 s"):
        home_on(f"ssh://127.0.0.1:{silent.getsockname()[1]}")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_paramiko_is_imported_only_for_ssh():
    check = "import sys, boardrun, boardrun.cli; sys.exit('paramiko' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
