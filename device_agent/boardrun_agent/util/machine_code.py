"""The few instructions that the agent needs a core to execute, and a way to call them on this one."""

import contextlib
import ctypes
import mmap
from collections.abc import Callable, Iterator

from boardrun_agent.util import memory


def assemble(*words: int) -> bytes:
    return b"".join(word.to_bytes(4, "little") for word in words)


def riscv_instructions(image: bytearray, code: range) -> Iterator[tuple[int, int]]:
    """The place and the word of each that is not compressed. `code` must hold nothing but instructions."""
    at = code.start
    while at < code.stop:
        if image[at] & 3 == 3:
            yield at, int.from_bytes(image[at : at + 4], "little")
            at += 2
        at += 2


_RISCV_RETURN = 0x00008067
_ARM64_RETURN = 0xD65F03C0
READ_VECTOR_BYTES = assemble(0xC2202573, _RISCV_RETURN)  # csrr a0, vlenb
READ_SVE_BYTES = assemble(0x04BF5020, _ARM64_RETURN)  # rdvl x0, 1
# Two instructions for each of the turns in the first argument: subtract 1, and branch back unless that gives 0.
_RISCV_COUNT_DOWN = assemble(0xFFF50513, 0xFE051EE3, _RISCV_RETURN)
COUNT_DOWN = {
    "riscv64": _RISCV_COUNT_DOWN,
    "riscv32": _RISCV_COUNT_DOWN,
    "armv7": assemble(0xE2500001, 0x1AFFFFFD, 0xE12FFF1E),
    "cortex-m": assemble(0xD1FD3801, 0x4770),
    "aarch64": assemble(0xF1000400, 0x54FFFFE1, _ARM64_RETURN),
}
_RISCV_RETURN_ZERO = assemble(0x00000513, _RISCV_RETURN)
RETURN_ZERO = {
    "riscv64": _RISCV_RETURN_ZERO,
    "riscv32": _RISCV_RETURN_ZERO,
    "armv7": assemble(0xE3A00000, 0xE12FFF1E),
    "cortex-m": assemble(0x47702000),
    "aarch64": assemble(0xD2800000, _ARM64_RETURN),
}


@contextlib.contextmanager
def callable_here(code: bytes, arguments: int = 0) -> Iterator[Callable[..., int]]:
    """Through a file, because the kernel then flushes the instruction cache as it maps the page."""
    with open(memory.new_file("machine-code"), "wb", buffering=0) as file:
        file.write(code)
        everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC  # ctypes addresses only writable buffers
        with mmap.mmap(file.fileno(), len(code), mmap.MAP_PRIVATE, everything) as page:
            address = ctypes.addressof(ctypes.c_char.from_buffer(page))
            yield ctypes.CFUNCTYPE(*[ctypes.c_uint64] * (1 + arguments))(address)
