"""What can be done on a board once the user has logged in."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from boardrun.links.address import Address
from boardrun.shells.ssh import commands, routes, tunnel
from boardrun.shells.ssh.connection import Connection
from boardrun.shells.ssh.settings import read_settings


class Login:
    """Every failure is a ConnectError that names `step`. `host` and `port` are as the SSH config resolves them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.name, self.host, self.port = connection.settings.name, connection.settings.host, connection.settings.port

    @property
    def is_connected(self) -> bool:
        return self._connection.transport.is_active()

    def start(self, script: str, step: str) -> AbstractContextManager[commands.Command]:
        return commands.start(self._connection, script, step)

    def run(self, script: str, step: str, *, data: Iterable[bytes] = (), timeout: float = 60) -> str:
        """The script's standard output. `timeout` limits the time without progress."""
        with self.start(script, step) as command:
            return command.finish(data, timeout)

    def forward(self, remote_port: int) -> AbstractContextManager[int]:
        """Gives the local port. Run a command first: until then sshd holds small packets back for 40 ms."""
        return tunnel.forward(self._connection, remote_port)


@contextmanager
def log_in(address: Address) -> Iterator[Login]:
    """Owns the connection, and the jump hosts or proxy on the way."""
    with routes.connect(read_settings(address)) as connection:
        yield Login(connection)
