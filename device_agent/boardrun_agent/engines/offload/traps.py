"""What a monitor's report of a trap means."""

from signal import SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP

from boardrun_proto.core import Core
from boardrun_proto.errors import CrashError
from boardrun_proto.monitor import KERNEL_FAILED, STACK_OVERFLOWED

_ILLEGAL, _BREAKPOINT = ("an illegal instruction", SIGILL), ("a breakpoint", SIGTRAP)
_MISALIGNED_JUMP, _BAD_JUMP = ("a misaligned jump", SIGBUS), ("a jump outside memory", SIGSEGV)
_BAD_ACCESS = ("a bad memory access", SIGSEGV)
# By a bare core's number for each: what it is, and the signal that Linux would send.
_RISCV = {
    0: _MISALIGNED_JUMP,
    1: _BAD_JUMP,
    2: _ILLEGAL,
    3: _BREAKPOINT,
    4: ("a misaligned load", SIGBUS),
    5: ("a load outside memory", SIGSEGV),
    6: ("a misaligned store", SIGBUS),
    7: ("a store outside memory", SIGSEGV),
}
_BARE = {
    "riscv64": _RISCV,
    "riscv32": _RISCV,
    "armv7": {1: _ILLEGAL, 3: _BAD_JUMP, 4: _BAD_ACCESS},
    "aarch64": {0: _ILLEGAL, 0x21: _BAD_JUMP, 0x22: _MISALIGNED_JUMP, 0x25: _BAD_ACCESS, 0x3C: _BREAKPOINT},
}
# By the bits of CFSR, which a Cortex-M0 lacks.
_CORTEX_M = {
    0x00000101: _BAD_JUMP,
    0x0000063A: _BAD_ACCESS,
    0x00003800: ("a stack outside memory", SIGSEGV),
    0x000F0000: _ILLEGAL,
    0x01000000: ("a misaligned access", SIGBUS),
}
_HARD_FAULT = ("a hard fault, most often a bad memory access", SIGSEGV)
_LINUX = {
    int(trap[1]): trap
    for trap in (_ILLEGAL, _BREAKPOINT, _BAD_ACCESS, ("a misaligned access", SIGBUS), ("an arithmetic fault", SIGFPE))
}


class TrapError(CrashError):
    """The core runs no more kernels, but its memory can still be read."""

    kernel = 0  # the number that the launch was given, if there was one


def trap_error(core: Core, cause: int, address: int, kernel: int) -> TrapError:
    error = TrapError(_describe(core, cause, address))
    error.kernel = kernel
    return error


def _describe(core: Core, cause: int, address: int) -> str:
    if cause == KERNEL_FAILED:
        return f"it returned {address:#x}"
    if cause == STACK_OVERFLOWED:
        return f"it overflowed its stack at address {address:#x}"
    if core.arch == "cortex-m":
        text, signal = next((trap for bits, trap in _CORTEX_M.items() if cause & bits), _HARD_FAULT)
    else:
        text, signal = (_LINUX if core.has_linux else _BARE[core.arch]).get(cause, (f"trap {cause}", SIGTRAP))
    return f"{text} ({signal.name}) at address {address:#x}"
