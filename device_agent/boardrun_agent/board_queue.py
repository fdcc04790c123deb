"""The one queue of a board, shared by every agent on it, whichever user started them.

It is made of abstract Unix sockets, which need no writable folder and vanish with their owners:

    NAME/wait/TIME/CLIENT   a place in the queue, from the monotonic time of arrival in 20 digits
    NAME/lock               the device itself: only one socket can have this name
    NAME/held/TIME/CLIENT   who has it, and since when

Anyone can read the names in /proc/net/unix. A waiter connects to the socket ahead of it, which never
accepts, and sleeps until that socket closes. So waiting costs the holder nothing.
"""

import errno
import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from boardrun_agent.turns import Occupancy

_CLIENT_BYTES = 52  # a socket's name has at most 107
_RECHECK_SECONDS = 5.0  # for news of the queue, and in case a connection could not be made


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)


class BoardQueue:
    def __init__(self) -> None:
        self._prefix = f"{os.environ.get('BOARDRUN_QUEUE', 'boardrun')[:24]}/"

    @contextmanager
    def join(self, client: str) -> Iterator["_BoardTicket"]:
        with ExitStack() as sockets:
            yield _BoardTicket(self, client.encode()[:_CLIENT_BYTES].decode(errors="ignore"), sockets)

    def occupancy(self) -> Occupancy:
        return _summarize(self.names())

    def names(self) -> list[str]:
        rows = (line.split(" ", 6) for line in Path("/proc/net/unix").read_text(errors="replace").split("\n"))
        paths = (row[6].lstrip().partition(" ")[2] for row in rows if len(row) == 7)  # after the inode
        return sorted({path.removeprefix(f"@{self._prefix}") for path in paths if path.startswith(f"@{self._prefix}")})

    def address(self, name: str) -> bytes:
        return f"\0{self._prefix}{name}".encode()


class _BoardTicket:
    def __init__(self, queue: BoardQueue, client: str, sockets: ExitStack) -> None:
        self._queue, self._client, self._sockets = queue, client, sockets
        self._stirred, self._stirrer = map(sockets.enter_context, socket.socketpair())
        self._place = self._announce("wait")
        self._blocker = "lock"

    def ahead(self) -> Occupancy | None:
        names = [name for name in self._queue.names() if name < self._place]
        self._blocker = max((name for name in names if name.startswith("wait/")), default="lock")
        if self._blocker == "lock":
            try:
                self._listen("lock")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                self._announce("held")
                return None
        found = _summarize(names)
        return found if found.holder else Occupancy("another program")

    def wait(self, seconds: float) -> None:
        with _socket() as watcher:
            outcome = watcher.connect_ex(self._queue.address(self._blocker))
            poll = select.poll()
            poll.register(self._stirred, select.POLLIN)
            if outcome == 0:
                poll.register(watcher, select.POLLIN)
            poll.poll(1e3 * min(seconds, 0.02 if outcome == errno.ECONNREFUSED else _RECHECK_SECONDS))

    def stir(self) -> None:
        with suppress(OSError):  # the ticket has been given up already
            self._stirrer.send(b"!")

    def _announce(self, role: str) -> str:
        name = f"{role}/{time.monotonic_ns():020}/{self._client}"
        self._listen(name)
        return name

    def _listen(self, name: str) -> None:
        with ExitStack() as attempt:
            listener = attempt.enter_context(_socket())
            listener.bind(self._queue.address(name))
            listener.listen(socket.SOMAXCONN)
            self._sockets.push(attempt.pop_all())


def _summarize(names: list[str]) -> Occupancy:
    entries = [parts for name in names if len(parts := name.split("/", 2)) == 3 and parts[1].isdecimal()]
    if not entries:
        return Occupancy()
    _, since, client = entries[0]  # "held" sorts first; in a handover, the first waiter stands in
    places = sum(role == "wait" for role, _, _ in entries)
    return Occupancy(client, (time.monotonic_ns() - int(since)) / 1e9, max(places - 1, 0))
