import random
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from boardrun import ConnectError
from boardrun.links.address import parse_address
from boardrun.links.shell_boards import open_shell
from support import wait_until
from support.relay import Relay
from support.ssh_servers import dropbear_server, free_port, openssh_server


class Reverser(socketserver.StreamRequestHandler):
    """Answers only when its input has ended, so it needs a tunnel that passes a half-close on."""

    def handle(self):
        self.wfile.write(b"!")
        self.wfile.write(self.rfile.read()[::-1])


@pytest.fixture(scope="module")
def service():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Reverser) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.05]).start()
        yield listener.server_address[1]
        listener.shutdown()


@pytest.fixture(scope="module", params=[openssh_server, dropbear_server])
def server(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server")) as running:
        yield running


def greeted(port):
    client = socket.create_connection(("127.0.0.1", port), 20)
    assert client.recv(1) == b"!"
    return client


def test_connections_at_once(server, service):
    def exchange(size):
        data = random.Random(size).randbytes(size)
        with greeted(port) as client, client.makefile("rb") as answer:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            return answer.read() == data[::-1]

    with (
        open_shell(parse_address(server.address)) as login,
        login.forward(service) as port,
        ThreadPoolExecutor() as pool,
    ):
        assert all(pool.map(exchange, [0, 1, 40 << 10, 3 << 20]))


def test_leaving_ends_everything(server, service):
    before = set(threading.enumerate())
    with open_shell(parse_address(server.address)) as login:
        with login.forward(service) as port:
            client = greeted(port)
        with client:
            assert client.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            greeted(port)
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_link_cut_reaches_the_client(server, service):
    with (
        Relay(server.port) as relay,
        open_shell(parse_address(server.address_via(relay.port))) as login,
        login.forward(service) as port,
        greeted(port) as client,
    ):
        relay.cut()
        assert client.recv(1) == b""
        with pytest.raises(ConnectError, match="tunnel: the connection was lost"), login.forward(service):
            pass


def test_nothing_listens(server):
    with (
        open_shell(parse_address(server.address)) as login,
        pytest.raises(ConnectError, match="could not connect to port"),
        login.forward(free_port()),
    ):
        pass


@pytest.mark.parametrize(("start", "option"), [(openssh_server, "AllowTcpForwarding no"), (dropbear_server, "-j")])
def test_forwarding_disabled(tmp_path, service, start, option):
    with (
        start(tmp_path, options=[option]) as server,
        open_shell(parse_address(server.address)) as login,
        pytest.raises(ConnectError, match=r"opening the tunnel: .*AllowTcpForwarding"),
        login.forward(service),
    ):
        pass
