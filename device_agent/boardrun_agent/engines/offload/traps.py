"""What a monitor's report of a trap means."""

from signal import SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP

from boardrun_proto.core import Core
from boardrun_proto.errors import CrashError

_KERNEL_FAILED = 0xFFFF  # as in monitor.h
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
_LINUX = {
    int(trap[1]): trap
    for trap in (_ILLEGAL, _BREAKPOINT, _BAD_ACCESS, ("a misaligned access", SIGBUS), ("an arithmetic fault", SIGFPE))
}


class TrapError(CrashError):
    """The core runs no more kernels, but its memory can still be read."""

    kernel = 0  # the number that the launch was given, if there was one


def trap_error(core: Core, cause: int, address: int, kernel: int) -> TrapError:
    text, signal = (_BARE[core.arch] if core.is_bare else _LINUX).get(cause, (f"trap {cause}", SIGTRAP))
    is_result = cause == _KERNEL_FAILED
    error = TrapError(f"it returned {address:#x}" if is_result else f"{text} ({signal.name}) at address {address:#x}")
    error.kernel = kernel
    return error
