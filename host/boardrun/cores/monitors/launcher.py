"""All of ours that lies on such a core: a loop over a kernel's workgroups, a handler for faults, and a mailbox."""

import ctypes
from functools import cache
from pathlib import Path

from boardrun.util.zig import compile_c
from boardrun_proto.architectures import ARCHITECTURES
from boardrun_proto.cortex_m import CortexM
from boardrun_proto.monitor import LAUNCHER_BYTES, RunRequest

# Places in the launcher.
FAULT = 0x40  # only a Cortex-M's
DONE = 0x70
LAUNCH = 0x80  # Ibex starts this far after its boot address
_SETTINGS = 0x300  # only a Cortex-M's
MAILBOX = LAUNCHER_BYTES - 0x80
RETURNED, TRAPPED = 1, 2  # the mailbox's state, once a launch has ended
CFSR = 0xE000ED28
CCR = 0xE000ED14
MPU_CONTROL = 0xE000ED94
_VTOR = 0xE000ED08
_SHCSR = 0xE000ED24
_CPACR = 0xE000ED88
_FPCCR = 0xE000EF34
_SYSTICK_CONTROL = 0xE000E010
# Caches off, an aligned stack, no traps on a division or a misaligned access, and loops predicted as usual.
PLAIN_CONFIGURATION = 0xC0201
_SOURCES = Path(__file__).with_name("launchers")
_u32 = ctypes.c_uint32


class LauncherReading(ctypes.Structure):
    """Of a counter: its 64 bits near an end of the counted part, and its low word at that very end."""

    _fields_ = (("near_low", _u32), ("near_high", _u32), ("exact", _u32))

    def since(self, before: "LauncherReading") -> int:
        roughly: int = ((self.near_high - before.near_high) << 32) + self.near_low - before.near_low
        return unwrap(self.exact - before.exact, roughly) if roughly else 0


class Mailbox(ctypes.Structure):
    _fields_ = (
        *((name, _u32) for name in ("function", "first", "second", "point", "columns", "rows", "layers", "stack")),
        ("counter", _u32),  # a Cortex-M's: the address of CYCCNT, or of any constant word
        ("owner", _u32),  # a random number, which shows that nobody else has used the memory
        *((name, _u32) for name in ("state", "result", "cause", "address", "was_set_up", "misa", "vector_bytes")),
        *((f"{name}_{end}", LauncherReading) for name in ("cycles", "instructions") for end in ("before", "after")),
    )

    @classmethod
    def of(cls, run: RunRequest, stack_top: int) -> "Mailbox":
        return cls(run.function, *run.arguments, *run.grid, stack_top)

    @property
    def cycles(self) -> int:
        return int(self.cycles_after.since(self.cycles_before))

    @property
    def instructions(self) -> int:
        return int(self.instructions_after.since(self.instructions_before))


def unwrap(low_word: int, roughly: int) -> int:
    """The count with that low word which is nearest to a rough one."""
    return roughly + ctypes.c_int32(low_word - roughly).value


def launcher(start: int, cortex: CortexM | None) -> bytes:
    """Returns the launcher's bytes up to the mailbox, for a Cortex-M or else for an RV32 core."""
    code = bytearray(_assemble(cortex))
    if cortex:
        code[:FAULT] = _words(*[start + FAULT + 1] * (FAULT // 4))
        first = [_VTOR, start]
        second = [_SYSTICK_CONTROL, 0, MPU_CONTROL, 0]
        if "thumb2" in cortex.features:
            first += [CCR, PLAIN_CONFIGURATION]
            second += [_SHCSR, 0, CFSR, 2**32 - 1]  # every fault is a hard one, and none has come yet
        if cortex.has_fpu:
            second += [_CPACR, 0xF << 20, _FPCCR, 0]
        code[_SETTINGS:] = _words(*first, 0, *second, 0).ljust(MAILBOX - _SETTINGS, b"\0")
    return bytes(code)


def _words(*words: int) -> bytes:
    return bytes((_u32 * len(words))(*words))


@cache
def _assemble(cortex: CortexM | None) -> bytes:
    backend = ARCHITECTURES["cortex-m" if cortex else "riscv32"].backend
    build = backend.launcher(cortex.features if cortex else ())
    names = {name.upper(): getattr(Mailbox, name).offset for name, *_ in Mailbox._fields_}
    names |= {"FAULT": FAULT, "DONE": DONE, "LAUNCH": LAUNCH, "SETTINGS": _SETTINGS, "MAILBOX": MAILBOX}
    names |= {"RETURNED": RETURNED, "TRAPPED": TRAPPED}
    flags = [*build.core.flags, "-s", "-nostdlib", f"-Wl,-T,{_SOURCES / 'flat.ld'}"]
    flags += [f"-D{name}={value}" for name, value in names.items()]
    program = compile_c(f"launcher-{build.core.cpu}", _SOURCES, [*flags, str(_SOURCES / build.source)])
    from elftools.elf.elffile import ELFFile  # which is slow to import

    with program.open("rb") as file:
        return bytes(next(ELFFile(file).iter_segments("PT_LOAD")).data())
