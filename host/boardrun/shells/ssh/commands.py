"""A POSIX sh script that runs on the board, whatever the login shell is and whatever it prints."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import paramiko

from boardrun.shells.shell import in_background
from boardrun.shells.ssh.connection import ANSWER_SECONDS, LINK_ERRORS, Connection, fatal_signal
from boardrun_proto.errors import ConnectError

_TAIL_BYTES = 2000
_PIECE_BYTES = 1 << 15  # the largest packet that servers take
_EXIT_SECONDS = 5
_POLL_SECONDS = 0.25


@dataclass
class _Output:
    """One stream of the command. Until its marker has come, `data` is the end of the login shell's noise."""

    marker: bytes = field(default_factory=lambda: f"{secrets.token_hex(16)}\n".encode())
    data: bytearray = field(default_factory=bytearray)
    started: bool = False
    ended: bool = False

    def add(self, piece: bytes, keep_all: bool) -> None:
        self.data += piece
        if not self.started and (at := self.data.find(self.marker)) >= 0:
            del self.data[: at + len(self.marker)]
            self.started = True
        if not (self.started and keep_all):
            del self.data[:-_TAIL_BYTES]

    def tail(self) -> str:
        return self.data[-_TAIL_BYTES:].decode(errors="replace").strip()


class SshScript:
    """A script on one channel of the connection. See RunningScript."""

    def __init__(self, connection: Connection, channel: paramiko.Channel, step: str) -> None:
        self._connection = connection
        self._channel = channel
        self._step = step
        self._stdout = _Output()
        self._stderr = _Output()
        self._changed = threading.Condition()
        self._last_output = time.monotonic()
        channel.settimeout(_POLL_SECONDS)
        in_background(self._drain, channel.recv, self._stdout)
        in_background(self._drain, channel.recv_stderr, self._stderr)

    def write(self, data: bytes, timeout: float | None = None) -> None:
        if not self._send(data, timeout):
            raise self.ending()

    def read_line(self, timeout: float | None) -> str:
        """The next whole line of standard output, without its end."""
        output = self._stdout
        with self._changed:
            if not self._changed.wait_for(lambda: b"\n" in output.data or output.ended, timeout):
                raise self._stalled(timeout)
            if (end := output.data.find(b"\n")) >= 0:
                return self._take(end + 1)[:-1].decode(errors="replace")
        raise self.ending()

    def read(self, max_bytes: int, timeout: float | None) -> bytes:
        """What has come, as soon as there is any. Empty once the command has ended; a lost link is an error."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._stdout.data or self._stdout.ended, timeout):
                raise self._stalled(timeout)
            if not self._stdout.data and self._is_cut_off():
                raise self._connection.lost(self._step)
            return self._take(max_bytes)

    def finish(self, data: Iterable[bytes], timeout: float) -> str:
        """Sends the whole input, and returns the whole output of a command that succeeded."""
        for piece in data:
            if not self._send(piece, timeout):
                break
        self.end_input()
        since = time.monotonic()
        with self._changed:
            while not self._changed.wait_for(lambda: self._stdout.ended, _POLL_SECONDS):
                self._check_progress(since, timeout)
        if not self._channel.status_event.wait(timeout):
            raise self._stalled(timeout)
        if self._channel.exit_status != 0 or self._is_cut_off():
            raise self.ending()
        return self._stdout.data.decode(errors="replace")

    def _begin(self, script: str) -> None:
        # sh reads a whole group before it runs any, so once the marker is here it will read no more of the input.
        # Standard error's marker goes first, in case the login shell has joined the two streams.
        markers = f"echo {self._stderr.marker.decode().strip()} >&2; echo {self._stdout.marker.decode()}"
        self._send(f"{{ {markers}{script}\n}}; exit $?\n".encode(errors="surrogateescape"), ANSWER_SECONDS)
        with self._changed:
            if not self._changed.wait_for(lambda: self._stdout.started or self._stdout.ended, ANSWER_SECONDS):
                raise self._failure(
                    f"`sh` did not start within {ANSWER_SECONDS} s; check that the login scripts ask no question "
                    "and read no input"
                )
        if not self._stdout.started:
            raise self.ending()

    def _close(self) -> None:
        self.end_input()
        try:
            self._channel.status_event.wait(_EXIT_SECONDS)
        finally:
            with contextlib.suppress(*LINK_ERRORS):
                self._channel.close()

    def end_input(self) -> None:
        with contextlib.suppress(*LINK_ERRORS):
            self._channel.shutdown_write()

    def _drain(self, receive: Callable[[int], bytes], output: _Output) -> None:
        while not output.ended:
            try:
                piece = receive(1 << 20)
            except TimeoutError:
                continue
            except LINK_ERRORS:
                piece = b""
            with self._changed:
                output.add(piece, keep_all=output is self._stdout)
                output.ended = not piece
                self._last_output = time.monotonic()
                self._changed.notify_all()

    def _take(self, size: int) -> bytes:
        data = bytes(self._stdout.data[:size])
        del self._stdout.data[:size]
        return data

    def _send(self, data: bytes, timeout: float | None) -> bool:
        """False if the command or the link has ended."""
        done = 0
        since = time.monotonic()
        while done < len(data):
            try:
                if self._channel.exit_status_ready():
                    return False
                if not (sent := self._channel.send(data[done : done + _PIECE_BYTES])):
                    return False
                done = done + sent
                since = time.monotonic()
            except TimeoutError:
                self._check_progress(since, timeout)
            except LINK_ERRORS:
                return False
        return True

    def _check_progress(self, since: float, timeout: float | None) -> None:
        if timeout is not None and time.monotonic() - max(since, self._last_output) > timeout:
            raise self._stalled(timeout)

    def _is_cut_off(self) -> bool:
        """Whether the link went before the server had said that the command, or its output, was at its end."""
        channel = self._channel
        has_ended = channel.eof_received and (channel.exit_status >= 0 or fatal_signal(channel))
        return not has_ended and (not self._connection.transport.is_active() or not channel.eof_received)

    def _stalled(self, timeout: float | None) -> ConnectError:
        return self._failure(f"no progress for {timeout:g} s; check whether the board is overloaded")

    def ending(self) -> ConnectError:
        """Says how the command, or the link, has ended."""
        self._channel.status_event.wait(_EXIT_SECONDS)
        with self._changed:
            self._changed.wait_for(lambda: self._stderr.ended and self._stdout.ended, _EXIT_SECONDS)
        status = self._channel.exit_status
        if signal := fatal_signal(self._channel):
            how = f"was killed by {signal}"
        elif status > 0 or (status == 0 and self._channel.eof_received):
            how = f"ended with status {status}"
        else:
            return self._connection.lost(self._step)
        if self._stdout.started:
            return self._failure(f"the command {how}")
        return self._failure(f"the login shell {how} before the script began; check that the account can run `sh`")

    def _failure(self, cause: str) -> ConnectError:
        with self._changed:
            said = [self._stderr.tail(), "" if self._stdout.started else self._stdout.tail()]
        if text := "\n".join(filter(None, said)):
            cause += f"; the board said: {text}"
        return self._connection.settings.failure(self._step, cause)


def _open_session(connection: Connection) -> paramiko.Channel:
    """sshd counts a session that has just been closed against MaxSessions for a moment longer."""
    for pause in (0.05, 0.2, 1):
        with contextlib.suppress(paramiko.ChannelException):
            return connection.transport.open_session(timeout=ANSWER_SECONDS)
        time.sleep(pause)
    return connection.transport.open_session(timeout=ANSWER_SECONDS)


@contextlib.contextmanager
def start(connection: Connection, script: str, step: str) -> Iterator[SshScript]:
    """Owns the channel. Leaving ends the command's input, and gives it a moment to exit."""
    try:
        channel = _open_session(connection)
        channel.exec_command("exec sh")  # which every login shell, csh and fish too, reads alike
    except LINK_ERRORS as error:
        connection.transport.join(_POLL_SECONDS)  # a dying transport closes its channels before it says so
        if not connection.transport.is_active():
            raise connection.lost(step) from None
        cause = f"the server would not run a command ({error})"
        raise connection.settings.failure(step, cause, "check MaxSessions and the account's shell") from None
    command = SshScript(connection, channel, step)
    try:
        command._begin(script)
        yield command
    finally:
        command._close()
