"""The kinds of trap that stop a kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrapKind:
    text: str
    signal: str  # the name of the one that Linux would send


ILLEGAL_INSTRUCTION = TrapKind("an illegal instruction", "SIGILL")
BREAKPOINT = TrapKind("a breakpoint", "SIGTRAP")
MISALIGNED_JUMP = TrapKind("a misaligned jump", "SIGBUS")
MISALIGNED_ACCESS = TrapKind("a misaligned access", "SIGBUS")
BAD_JUMP = TrapKind("a jump outside memory", "SIGSEGV")
BAD_ACCESS = TrapKind("a bad memory access", "SIGSEGV")


def unnamed_trap(cause: int) -> TrapKind:
    return TrapKind(f"trap {cause}", "SIGTRAP")
