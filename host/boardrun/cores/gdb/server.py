"""What we ask of a GDB server: memory, registers, and running its core."""

import re
import socket
from functools import partial
from xml.parsers.expat import ExpatError

from boardrun.cores.gdb.descriptions import parse_memory_map, read_registers
from boardrun.cores.gdb.packets import ANSWER_SECONDS, Packets, escape, unescape
from boardrun_proto.errors import ConnectError

_MOST_PIECE_BYTES = 2048  # so that even a slow probe answers in time
_MOST_FILE_BYTES = 4 << 20
_READS_OF_ZEROS = 4  # OpenOCD answers a failed read with zeros, unless it was started with gdb_report_data_abort


class ServerRefusedError(ConnectError):
    pass


class Server:
    """The caller owns the socket. Attaching halts the core."""

    def __init__(self, connection: socket.socket, name: str) -> None:
        self.name = name
        self._packets = Packets(connection, name)
        ask = self._ask = self._packets.ask
        offers = ask(b"qSupported:xmlRegisters=arm,riscv")
        size = re.search(rb"PacketSize=([0-9a-fA-F]+)", offers)
        room = int(size[1], 16) - 32 if size else 256
        self._piece_bytes = max(min(room // 2, _MOST_PIECE_BYTES) // 4 * 4, 4)
        if b"QStartNoAckMode+" in offers:
            self._packets.acknowledges = ask(b"QStartNoAckMode") != b"OK"
        try:
            self.registers = read_registers(partial(self._read_file, offers, "features"))
            self.memory_map = parse_memory_map(self._read_file(offers, "memory-map", ""))
        except (ExpatError, KeyError, ValueError) as error:
            raise ConnectError(f"{name} describes its core in damaged XML ({error})") from None
        ask(b"?")
        self.is_qemu = ask(b"qqemu.sstepbits").startswith(b"ENABLE=")
        self._takes_binary = not self.is_qemu

    def read(self, address: int, size: int) -> bytes:
        """Reads in whole words, which is all that some probes can do."""
        start = address - address % 4
        end = address + size + -(address + size) % 4
        data = bytearray()
        while (at := start + len(data)) < end:  # a server may send less than it is asked for
            data += self._read_piece(at, self._piece_size(at, end))
        return bytes(data[address - start :][:size])

    def write(self, address: int, data: bytes) -> None:
        """Writes whole words. It does not prove that they arrived: OpenOCD says OK first."""
        offset = 0
        while offset < len(data):
            piece = data[offset : offset + self._piece_size(address + offset, address + len(data))]
            place = b"%x,%x:" % (address + offset, len(piece))
            answer = self._ask(b"X" + place + escape(piece)) if self._takes_binary else b""
            if not answer:
                self._takes_binary = False
                answer = self._ask(b"M" + place + piece.hex().encode())
            self._check(answer, f"write the memory at {address + offset:#x}")
            offset += len(piece)

    def read_word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def write_word(self, address: int, value: int) -> None:
        self.write(address, value.to_bytes(4, "little"))

    def register(self, name: str) -> int:
        register = self.registers[name]
        if not (answer := self._ask(b"p%x" % register.number)):  # as from pyOCD
            earlier = sum(each.size for each in set(self.registers.values()) if each.number < register.number)
            answer = self._ask(b"g")[2 * earlier :][: 2 * register.size]
        return int.from_bytes(self._from_hex(answer, f"read the register {name}"), "little")

    def set_register(self, name: str, value: int) -> None:
        register = self.registers[name]
        answer = self._ask(b"P%x=%s" % (register.number, value.to_bytes(register.size, "little").hex().encode()))
        self._check(answer, f"write the register {name}")

    def set_breakpoint(self, address: int, instruction_bytes: int, *, is_on: bool) -> None:
        """An emulator needs it. A real core also halts at the instruction that lies there, so a refusal is no fault."""
        self._ask(b"%s0,%x,%x" % (b"Z" if is_on else b"z", address, instruction_bytes))

    def resume(self) -> None:
        self._packets.send(b"c")

    def has_stopped(self, seconds: float) -> bool:
        return self._packets.has_stopped(seconds)

    def halt(self) -> None:
        self._packets.interrupt()
        if not self.has_stopped(ANSWER_SECONDS):
            raise self._packets.silence()

    def _piece_size(self, start: int, end: int) -> int:
        """pyOCD refuses a packet that spans two regions of its map."""
        edges = (edge for region in self.memory_map for edge in (region.start, region.stop) if edge > start)
        return min(start + self._piece_bytes, end, *edges) - start

    def _read_piece(self, address: int, size: int) -> bytes:
        for _ in range(1 if self.is_qemu else _READS_OF_ZEROS):
            piece = self._from_hex(self._ask(b"m%x,%x" % (address, size)), f"read the memory at {address:#x}")
            if any(piece):
                break
        return piece

    def _read_file(self, offers: bytes, kind: str, name: str) -> bytes:
        content = b""
        while f"qXfer:{kind}:read+".encode() in offers and len(content) < _MOST_FILE_BYTES:
            answer = self._ask(f"qXfer:{kind}:read:{name}:{len(content):x},{self._piece_bytes:x}".encode())
            if answer.startswith((b"m", b"l")):
                content += unescape(answer[1:])
            if not re.match(rb"(?s)m.", answer):
                break
        return content

    def _from_hex(self, answer: bytes, action: str) -> bytes:
        if not re.fullmatch(rb"(?:[0-9a-fA-F]{2})+", answer):
            raise self._refusal(answer, action)
        return bytes.fromhex(answer.decode())

    def _check(self, answer: bytes, action: str) -> None:
        if answer != b"OK":
            raise self._refusal(answer, action)

    def _refusal(self, answer: bytes, action: str) -> ServerRefusedError:
        said = answer[:40].decode(errors="replace") or "nothing"
        return ServerRefusedError(f"{self.name} could not {action} (it said {said})")
