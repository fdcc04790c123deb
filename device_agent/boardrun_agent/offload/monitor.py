"""A connection to one monitor. The structures are those of its monitor.h."""

import ctypes
import signal
import socket
from collections.abc import Sequence
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import NamedTuple, TypeVar

from boardrun_proto.core import Core
from boardrun_proto.errors import CrashError, ModelError
from boardrun_proto.units import format_bytes

_u64, _i64 = ctypes.c_uint64, ctypes.c_int64
_HELLO, _DONE, _TRAP = 0xB0A2D001, 0xB0A2D002, 0xB0A2D003
ALIGNMENT = 64  # IREE's kernels assume it
_NAME_BYTES = 4096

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
_LINUX_TRAPS = {int(number): (text, number) for text, number in (*_RISCV_TRAPS.values(), *_ARM_TRAPS.values())}


class Command(IntEnum):
    WRITE, SYNC_CODE, READ, RUN, LOAD_FILE, SAVE_FILE, CHECKSUM, CLOCK, LISTEN, WATCH = range(10)


class Counting(IntFlag):
    INSTRUCTIONS, KERNEL_TOO, COUNTERS_ARE_32_BITS = 1, 2, 4


class _Request(ctypes.Structure):
    _fields_ = (("command", _u64), ("address", _u64), ("size", _u64), ("name", _u64))


class _Reply(ctypes.Structure):
    _fields_ = (
        *(("kind", _u64), ("value", _i64), ("address", _u64)),
        *(("cycles", _u64), ("instructions", _u64), ("ticks", _u64), ("missed", _u64)),
    )


class Hello(ctypes.Structure):
    _fields_ = (
        *(("kind", _u64), ("word_bytes", _u64), ("memory", _u64), ("memory_bytes", _u64)),
        *(("tick_hertz", _u64), ("counting", _u64), ("counter_error", _i64)),
    )


class Launch(ctypes.Structure):
    _fields_ = (("function", _u64), ("arguments", _u64 * 3), ("grid", _u64 * 3))


class Ran(NamedTuple):
    result: int
    cycles: int  # or CPU time in nanoseconds, where hello.counter_error is set
    instructions: int
    nanoseconds: float
    is_whole: bool  # the counters ran all the time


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
        self._traps = _LINUX_TRAPS if not core.is_bare else _ARM_TRAPS if core.arch == "armv7" else _RISCV_TRAPS
        self._socket = socket.socket(socket.AF_UNIX)
        self._unsent: list[bytes | memoryview] = []
        try:
            self._socket.connect(str(folder / Core.SOCKET))
            self.hello = self._receive(Hello)
        except BaseException:
            self._socket.close()
            raise
        self._name: int = self.hello.memory
        self.top: int = self._name + _NAME_BYTES  # all memory from here on is free

    def close(self) -> None:
        self._socket.close()

    def hang_up(self) -> None:
        """Makes a waiting method raise CrashError. Any thread may call it."""
        self._socket.shutdown(socket.SHUT_RDWR)

    def check_room(self, size: int) -> None:
        needed = self.top + size - self.hello.memory
        if needed > self.hello.memory_bytes:
            has = format_bytes(self.hello.memory_bytes)
            raise ModelError(
                f"the model needs at least {format_bytes(needed)} of the core's memory, which has {has} free; "
                "an emulated core takes ?memory=2G at most"
            )

    def allocate(self, size: int, alignment: int = ALIGNMENT) -> int:
        """The memory stays taken for the life of the monitor."""
        padding = -self.top % alignment
        self.check_room(padding + size)
        address, self.top = self.top + padding, self.top + padding + size + -size % ALIGNMENT
        return address

    def write(self, address: int, data: bytes | memoryview, *, is_code: bool = False) -> None:
        self._unsent += [bytes(_Request(Command.WRITE, address, len(data))), data]
        if is_code:
            self._unsent.append(bytes(_Request(Command.SYNC_CODE, address, len(data))))

    def place_code(self, code: bytes) -> int:
        address = self.allocate(len(code))
        self.write(address, code, is_code=True)
        return address

    def flush(self) -> None:
        self._send()

    def read(self, address: int, size: int) -> bytearray:
        self._send(_Request(Command.READ, address, size))
        return self._receive_data(size)

    def run(self, launch: int, read_back: tuple[int, int] = (0, 0)) -> tuple[Ran, bytearray]:
        """Runs the Launch at an address. Also returns the memory at `read_back`, an address and a size."""
        self._send(_Request(Command.RUN, launch), _Request(Command.READ, *read_back))
        reply = self._receive(_Reply)
        nanoseconds = reply.ticks * 1e9 / self.hello.tick_hertz
        cycles, instructions = reply.cycles, reply.instructions
        if self.hello.counting & Counting.COUNTERS_ARE_32_BITS:
            cycles, instructions = unwrap(cycles, nanoseconds), unwrap(instructions, nanoseconds)
        return Ran(reply.value, cycles, instructions, nanoseconds, not reply.missed), self._receive_data(read_back[1])

    def call(self, function: int, arguments: Sequence[int] = (0, 0)) -> Ran:
        """Calls a function of two arguments once."""
        launch, point = self.top, self.top + 2 * ALIGNMENT
        self.check_room(3 * ALIGNMENT)
        self.write(launch, bytes(Launch(function, (*arguments, point), (1, 1, 1))))
        return self.run(launch)[0]

    def perform(self, command: Command, name: str = "", address: int = 0, size: int = 0) -> int:
        """One of the commands for Linux. Returns its value, or minus an errno."""
        self.write(self._name, name.encode()[: _NAME_BYTES - 1] + b"\0")
        self._send(_Request(command, address, size, self._name))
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
            text = raw[:size] + rest[: self._fill(memoryview(rest))]
            raise CrashError(text.decode(errors="replace") or "the monitor is gone")
        return message

    def _fill(self, buffer: memoryview) -> int:
        filled = 0
        try:
            while filled < len(buffer) and (count := self._socket.recv_into(buffer[filled:])):
                filled += count
        except OSError:
            pass
        return filled
