"""Servers that are crowded or old, and ports that are no SSH server."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import paramiko
import pytest

from boardrun import ConnectError
from boardrun.shells.ssh import crowding
from support.ssh_servers import dropbear_server, home_on, make_key, openssh_server
from support.ssh_servers import ssh_folder as ssh_folder


@contextmanager
def crowd(server):
    """Begins logins, and finishes none, until the server turns one away."""
    with ExitStack() as stack:
        with suppress(ConnectionResetError):
            while stack.enter_context(socket.create_connection((server.host, server.port))).recv(4) == b"SSH-":
                pass
        yield stack


@contextmanager
def port_that_says(words):
    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    client.recv(100)
                    client.sendall(words)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve).start()
        try:
            yield f"ssh://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(("start", "options"), [(openssh_server, ["MaxStartups 2"]), (dropbear_server, [])])
def test_a_login_waits_for_a_crowd_to_leave(start, options, tmp_path, monkeypatch):
    pauses = []

    def leave_during(pause):
        pauses.append(pause)
        others.close()
        time.sleep(pause)

    monkeypatch.setattr(crowding, "time", SimpleNamespace(monotonic=time.monotonic, sleep=leave_during))
    with start(tmp_path, options=options) as server, crowd(server) as others:
        assert home_on(server.address) == server.home
    assert pauses


def test_a_crowd_that_stays_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(crowding, "_EXCUSED_SECONDS", 0.1)
    with (
        openssh_server(tmp_path, options=["MaxStartups 2"]) as server,
        crowd(server),
        pytest.raises(ConnectError, match=r"too many logins under way.*raise MaxStartups"),
    ):
        home_on(server.address)


@pytest.mark.long
@pytest.mark.parametrize("start", [openssh_server, dropbear_server])
def test_32_clients_at_once(start, tmp_path):
    with start(tmp_path) as server, ThreadPoolExecutor(32) as threads:
        assert set(threads.map(home_on, [server.address] * 32)) == {server.home}


@pytest.mark.parametrize(
    ("words", "message"),
    [(b"", "the other end hung up"), (b"HTTP/1.1 400 Bad\r\n", 'does not speak SSH: it said "HTTP/1.1 400 Bad"')],
)
def test_a_port_that_is_no_ssh_server(words, message, monkeypatch):
    monkeypatch.setattr(crowding, "_UNEXCUSED_SECONDS", 0.1)
    with port_that_says(words) as address, pytest.raises(ConnectError, match=f"connecting: .*{message}"):
        home_on(address)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("KexAlgorithms diffie-hellman-group14-sha1", "key exchange .* diffie-hellman-group14-sha1, and SHA-1"),
        pytest.param("HostKeyAlgorithms ssh-rsa", "host key it offers only ssh-rsa, and SHA-1", marks=pytest.mark.long),
        ("Ciphers chacha20-poly1305@openssh.com", "cipher it offers only chacha20"),
    ],
)
def test_no_algorithm_in_common_and_its_remedy(line, cause, tmp_path):
    start = partial(openssh_server, host_key_types=["rsa" if "ssh-rsa" in line else "ed25519"])
    with start(tmp_path / "old", options=[line]) as server, pytest.raises(ConnectError, match=cause) as error:
        home_on(server.address)
    remedy = str(error.value).split("`")[1]
    with start(tmp_path / "mended", options=[remedy, line]) as server:
        assert home_on(server.address) == server.home


@pytest.mark.long
def test_a_server_that_takes_rsa_keys_only_with_sha1(tmp_path, monkeypatch):
    monkeypatch.setattr(paramiko.Transport, "_parse_ext_info", lambda *_: None)  # an old one lists no signatures
    with openssh_server(tmp_path, options=["PubkeyAcceptedAlgorithms ssh-rsa,ssh-ed25519"]) as server:
        server.authorize(key := make_key(tmp_path / "rsa", "rsa"))
        with pytest.raises(ConnectError, match="ssh-keygen -t ecdsa"):
            home_on(server.address_with(key=key, known_hosts=server.known_hosts, config=server.config))
