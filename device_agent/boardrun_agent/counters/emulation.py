"""Whether this machine is QEMU's, and loops of known length that show whether its counters count instructions."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from boardrun_agent.util.kernel_files import read_text
from boardrun_agent.util.machine_code import assemble, callable_here

SYSFS = Path("/sys")
QEMU_REMEDY = "start QEMU with -accel tcg -icount shift=0 -smp 1"
_TURNS, _BODY_LENGTH = 200_000, 4
LOOP_INSTRUCTIONS = _TURNS * (_BODY_LENGTH + 2)


@dataclass(frozen=True)
class _Words:
    """Machine code for `void loop(turns, dividend, divisor)`."""

    divide: int
    nothing: int
    count_down: int
    branch_back: int  # to the start of the body, unless turns is 0
    leave: int


_CODE = {
    # udiv x1, x1, x2; nop; subs x0, x0, #1; b.ne .-20; ret
    "aarch64": _Words(0x9AC20821, 0xD503201F, 0xF1000400, 0x54FFFF61, 0xD65F03C0),
    # divu a1, a1, a2; nop; addi a0, a0, -1; bnez a0, .-20; ret
    "riscv64": _Words(0x02C5D5B3, 0x00000013, 0xFFF50513, 0xFE0516E3, 0x00008067),
}
# The root's "linux,dummy-virt" proves nothing: other hypervisors use it too. A UEFI guest has only DMI.
_MACHINE_NAME_FILES = (
    "firmware/devicetree/base/fw-cfg*/compatible",
    "firmware/devicetree/base/model",
    "class/dmi/id/sys_vendor",
)


def is_qemu() -> bool:
    files = (file for pattern in _MACHINE_NAME_FILES for file in SYSFS.glob(pattern))
    return platform.machine() in _CODE and any("qemu" in (read_text(file) or "").lower() for file in files)


def known_loops() -> Iterator[Callable[[], object]]:
    """Each executes LOOP_INSTRUCTIONS, and is valid until the next is taken.

    No real core finishes a chain of divisions at one a cycle, so a guest of KVM fails on the first. A
    counter that follows the host's clock cannot give the same count for both.
    """
    words = _CODE[platform.machine()]
    for body in (words.divide, words.nothing):
        code = [*[body] * _BODY_LENGTH, words.count_down, words.branch_back, words.leave]
        with callable_here(assemble(*code), arguments=3) as loop:
            yield partial(loop, _TURNS, 2**63 - 1, 1)
