"""What can be done on a board once the user has logged in."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from boardrun.shells.ssh import commands, routes, tunnel
from boardrun.shells.ssh.connection import Connection
from boardrun.shells.ssh.settings import read_settings


class SshShell:
    """See Shell. Its `network_address` is as the SSH config resolves it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.name = connection.settings.name
        self.network_address = connection.settings.host, connection.settings.port

    @property
    def is_connected(self) -> bool:
        return self._connection.transport.is_active()

    def start(self, script: str, step: str) -> AbstractContextManager[commands.SshScript]:
        return commands.start(self._connection, script, step)

    def run(self, script: str, step: str, *, data: Iterable[bytes] = (), timeout: float = 60) -> str:
        """The script's standard output. `timeout` limits the time without progress."""
        with self.start(script, step) as command:
            return command.finish(data, timeout)

    def forward(self, remote_port: int) -> AbstractContextManager[int]:
        """Gives the local port. Run a command first: until then sshd holds small packets back for 40 ms."""
        return tunnel.forward(self._connection, remote_port)


@contextmanager
def open_shell(name: str, target: str, options: Mapping[str, str]) -> Iterator[SshShell]:
    """Owns the connection, and the jump hosts or proxy on the way."""
    with routes.connect(read_settings(name, target, options)) as connection:
        yield SshShell(connection)
