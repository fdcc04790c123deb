"""Messages between two of the agent's processes. Each side sends one, then waits for the other's."""

import pickle
import select
import socket
from typing import Any

_LENGTH_BYTES = 4
_ONE_DESCRIPTOR = socket.CMSG_LEN(4)
_LONGEST_POLL = 2_000_000  # seconds; poll(2) takes milliseconds as an int


class Pipe:
    """Owns one end of a socket pair. A message and its descriptor cost one system call each way."""

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
        self.socket.setblocking(True)
        self._readable = select.poll()
        self._readable.register(self.socket, select.POLLIN)

    @classmethod
    def pair(cls) -> tuple["Pipe", "Pipe"]:
        first, second = socket.socketpair()
        return cls(first.detach()), cls(second.detach())

    def send(self, message: object, descriptor: int | None = None) -> None:
        body = b"" if message is None else pickle.dumps(message)
        data = len(body).to_bytes(_LENGTH_BYTES, "little") + body
        if descriptor is not None:
            data = data[socket.send_fds(self.socket, [data], [descriptor]) :]
        if data:
            self.socket.sendall(data)

    def receive(self, seconds: float | None = None) -> tuple[Any, int | None]:
        """Returns a message, and the descriptor that came with it, which the caller then owns."""
        # Even with no limit: a thread that waits in recv(2) is also woken whenever its own message is read.
        if not self._readable.poll(seconds and 1e3 * min(seconds, _LONGEST_POLL)):
            raise TimeoutError
        data, ancillary, _, _ = self.socket.recvmsg(4096, _ONE_DESCRIPTOR)
        size = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise EOFError
            data += more
        message = pickle.loads(data[_LENGTH_BYTES:]) if size > _LENGTH_BYTES else None
        return message, int.from_bytes(ancillary[0][2], "little") if ancillary else None

    def wait_for_hang_up(self) -> None:
        hang_up = select.poll()
        hang_up.register(self.socket, select.POLLRDHUP)
        hang_up.poll()

    def close(self) -> None:
        self.socket.close()
