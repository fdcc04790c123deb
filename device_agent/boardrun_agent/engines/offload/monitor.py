"""A connection to one monitor. The structures are those of its monitor.h."""

import ctypes
import signal
import socket
from collections.abc import Sequence
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import NamedTuple, TypeVar

from boardrun_proto.core import MONITOR_ENDED, Core
from boardrun_proto.errors import CrashError, ModelError
from boardrun_proto.text import format_bytes

_u64, _i64 = ctypes.c_uint64, ctypes.c_int64
_HELLO, _DONE, _TRAP = 0xB0A2D001, 0xB0A2D002, 0xB0A2D003
ALIGNMENT = 64  # IREE's kernels assume it
_SCRATCH_BYTES = 4096  # for a name, or a fingerprint of each of a dispatch's 255 bindings at most

# By a bare core's number for each: what it is, and the signal that Linux would send.
_RISCV_TRAPS = {
    0: ("a misaligned jump", signal.SIGBUS),
    1: ("a jump outside memory", signal.SIGSEGV),
    2: ("an illegal instruction", signal.SIGILL),
    3: ("a breakpoint", signal.SIGTRAP),
    4: ("a misaligned load", signal.SIGBUS),
    5: ("a load outside memory", signal.SIGSEGV),
    6: ("a misaligned store", signal.SIGBUS),
    7: ("a store outside memory", signal.SIGSEGV),
}
_ARM_TRAPS = {1: _RISCV_TRAPS[2], 3: _RISCV_TRAPS[1], 4: ("a bad memory access", signal.SIGSEGV)}
_ARM64_TRAPS = {
    0: _RISCV_TRAPS[2],
    0x21: _RISCV_TRAPS[1],
    0x22: _RISCV_TRAPS[0],
    0x25: _ARM_TRAPS[4],
    0x3C: _RISCV_TRAPS[3],
}
_BARE_TRAPS = {"riscv64": _RISCV_TRAPS, "riscv32": _RISCV_TRAPS, "armv7": _ARM_TRAPS, "aarch64": _ARM64_TRAPS}
_LINUX_TRAPS = {int(number): (text, number) for text, number in (*_RISCV_TRAPS.values(), *_ARM_TRAPS.values())}


class Command(IntEnum):
    WRITE, SYNC_CODE, READ, RUN, FINGERPRINT, READ_IF_CHANGED = range(6)
    LOAD_FILE, SAVE_FILE, CHECKSUM, CLOCK, LISTEN, WATCH, PIN, COUNT, FORGET_SET_UP, SWEEP = range(6, 16)


class Counting(IntFlag):
    INSTRUCTIONS, KERNEL_TOO, COUNTERS_ARE_32_BITS = 1, 2, 4


class _Request(ctypes.Structure):
    _fields_ = (("command", _u64), ("address", _u64), ("size", _u64), ("name", _u64))


class _Reply(ctypes.Structure):
    _fields_ = (
        *(("kind", _u64), ("value", _i64), ("address", _u64)),
        *(("cycles", _u64), ("instructions", _u64), ("ticks", _u64), ("missed", _u64)),
        ("events", _u64 * 4),
    )


class Hello(ctypes.Structure):
    _fields_ = (
        *(("kind", _u64), ("word_bytes", _u64), ("memory", _u64), ("memory_bytes", _u64)),
        *(("tick_hertz", _u64), ("counting", _u64), ("counter_error", _i64)),
    )


class RunRequest(ctypes.Structure):
    _fields_ = (("function", _u64), ("arguments", _u64 * 3), ("grid", _u64 * 3))


class Ran(NamedTuple):
    result: int
    cycles: int  # or CPU time in nanoseconds, where hello.counter_error is set
    instructions: int
    nanoseconds: float
    is_whole: bool  # the counters ran all the time
    events: tuple[int, ...]


class Fetch(NamedTuple):
    address: int
    size: int
    only_if_changed: bool
    fingerprint: int | None  # of the bytes before the run, if it is known


class Fetched(NamedTuple):
    fingerprint: int
    data: bytearray | None


Message = TypeVar("Message", Hello, _Reply)


def unwrap(counted: int, nanoseconds: float) -> int:
    """The whole count of a 32-bit counter, on a core that executes one instruction each nanosecond."""
    low = counted % 2**32
    return low + (max(round((nanoseconds - low) / 2**32), 0) << 32)


class Monitor:
    """Owns the connection, and with it the monitor. It also manages the core's memory, as a stack.

    Writes are held back until a reply is needed, so each method that returns one costs one round trip.
    """

    def __init__(self, folder: Path, core: Core) -> None:
        self._traps = _BARE_TRAPS[core.arch] if core.is_bare else _LINUX_TRAPS
        self._is_bare = core.is_bare
        self._socket = socket.socket(socket.AF_UNIX)
        self._unsent: list[bytes | memoryview] = []
        try:
            with Core.socket_path(folder) as path:
                self._socket.connect(path)
            self.hello = self._receive(Hello)
        except BaseException:
            self._socket.close()
            raise
        self._scratch: int = self.hello.memory
        self.top: int = self._scratch + _SCRATCH_BYTES  # all memory from here on is free
        self.peak_bytes = self.event_count = 0

    def close(self) -> None:
        self._socket.close()

    def hang_up(self) -> None:
        """Makes a waiting method raise CrashError. Any thread may call it."""
        self._socket.shutdown(socket.SHUT_RDWR)

    @property
    def free_bytes(self) -> int:
        return int(self.hello.memory + self.hello.memory_bytes - self.top)

    def check_room(self, size: int) -> None:
        if size > self.free_bytes:
            needed, has = format_bytes(self.top + size - self.hello.memory), format_bytes(self.hello.memory_bytes)
            remedy = "raise ?memory=, up to 2G" if self._is_bare else "stop other programs on the board"
            raise ModelError(f"the model needs at least {needed} of the core's memory, which has {has} free; {remedy}")
        self.peak_bytes = max(self.peak_bytes, self.top + size - self.hello.memory)

    def allocate(self, size: int, alignment: int = ALIGNMENT) -> int:
        """The memory stays taken for the life of the monitor."""
        padding = -self.top % alignment
        self.check_room(padding + size)
        address, self.top = self.top + padding, self.top + padding + size + -size % ALIGNMENT
        return address

    def write(self, address: int, data: bytes | memoryview, *, is_code: bool = False) -> None:
        self._unsent += [bytes(_Request(Command.WRITE, address, len(data))), data]
        if is_code:
            self.post(Command.SYNC_CODE, address, len(data))

    def place_code(self, code: bytes) -> int:
        address = self.allocate(len(code))
        self.write(address, code, is_code=True)
        return address

    def flush(self) -> None:
        self._send()

    def post(self, command: Command, address: int = 0, size: int = 0) -> None:
        """A command that has no reply."""
        self._unsent.append(bytes(_Request(command, address, size)))

    def read_file(self, path: str, most_bytes: int) -> str | None:
        size = self.perform(Command.LOAD_FILE, path, self.top, min(most_bytes, self.free_bytes))
        if size < 0:
            return None
        self._send(_Request(Command.READ, self.top, size))
        return self._receive_data(size).decode(errors="replace")

    def run(self, launch: int, fetches: Sequence[Fetch] = ()) -> tuple[Ran, list[Fetched]]:
        """Runs the RunRequest at an address, and then fetches memory."""
        before, after = [], []
        for index, (address, size, only_if_changed, fingerprint) in enumerate(fetches):
            slot = self._scratch + 8 * index
            after.append(_Request(Command.READ_IF_CHANGED if only_if_changed else Command.READ, address, size, slot))
            if only_if_changed and fingerprint is None:
                before.append(_Request(Command.FINGERPRINT, address, size, slot))
            elif fingerprint is not None:
                self.write(slot, bytes(_u64(fingerprint)))
        self._send(*before, _Request(Command.RUN, launch), *after)
        reply = self._receive(_Reply)
        nanoseconds = reply.ticks * 1e9 / self.hello.tick_hertz
        cycles, instructions = reply.cycles, reply.instructions
        if self.hello.counting & Counting.COUNTERS_ARE_32_BITS:
            cycles, instructions = unwrap(cycles, nanoseconds), unwrap(instructions, nanoseconds)
        ran = Ran(reply.value, cycles, instructions, nanoseconds, not reply.missed, tuple(reply.events))
        return ran, list(map(self._fetched, fetches))

    def _fetched(self, fetch: Fetch) -> Fetched:
        if not fetch.only_if_changed:
            return Fetched(0, self._receive_data(fetch.size))
        reply = self._receive(_Reply)
        return Fetched(reply.address, self._receive_data(fetch.size) if reply.value else None)

    def call(self, function: int, arguments: Sequence[int] = (0, 0)) -> Ran:
        """Calls a function of two arguments once."""
        launch, point = self.top, self.top + 2 * ALIGNMENT
        self.check_room(3 * ALIGNMENT)
        self.write(launch, bytes(RunRequest(function, (*arguments, point), (1, 1, 1))))
        return self.run(launch)[0]

    def perform(self, command: Command, name: str = "", address: int = 0, size: int = 0) -> int:
        """One of the commands for Linux. Returns its value, or minus an errno."""
        self.write(self._scratch, name.encode()[: _SCRATCH_BYTES - 1] + b"\0")
        self._send(_Request(command, address, size, self._scratch))
        return int(self._receive(_Reply).value)

    def _send(self, *requests: _Request) -> None:
        pieces, self._unsent = [*self._unsent, *map(bytes, requests)], []
        try:
            for piece in pieces if sum(map(len, pieces)) > 1 << 20 else [b"".join(pieces)]:
                self._socket.sendall(piece)
        except OSError:
            pass  # receiving will say why

    def _receive_data(self, size: int) -> bytearray:
        data = bytearray(size)
        self._fill(memoryview(data))
        self._receive(_Reply)  # so that the last words of a dying monitor are never taken for data
        return data

    def _receive(self, kind: type[Message]) -> Message:
        raw = bytearray(ctypes.sizeof(kind))
        size = self._fill(memoryview(raw))
        message = kind.from_buffer(raw)
        if size == len(raw) and message.kind == _TRAP:
            cause, number = self._traps.get(message.value, (f"trap {message.value}", signal.SIGTRAP))
            raise CrashError(f"{cause} ({number.name}) at address {message.address:#x}")
        if size < len(raw) or message.kind != (_HELLO if kind is Hello else _DONE):
            rest = bytearray(1000)
            reason = (raw[:size] + rest[: self._fill(memoryview(rest))]).partition(MONITOR_ENDED)[2]
            raise CrashError(reason.decode(errors="replace") or "the monitor is gone")
        return message

    def _fill(self, buffer: memoryview) -> int:
        filled = 0
        try:
            while filled < len(buffer) and (count := self._socket.recv_into(buffer[filled:])):
                filled += count
        except OSError:
            pass
        return filled
