"""How much stack a microcontroller's kernel needs. IREE does not record it, so it is read from the kernel's code."""

import operator
from collections.abc import Callable, Iterator

from boardrun_proto.core import Core
from boardrun_proto.monitor import STACK_GUARD_BYTES

# For saved registers, alignment, the routines that a kernel calls, and the frame of a fault.
_MARGIN_BYTES = 768 + STACK_GUARD_BYTES
_PROLOGUE_BYTES = 192
_LARGEST_FRAME_BYTES = 16 << 20  # anything larger is data that was taken for an instruction
_SP = 2
# With these a prologue multiplies the size of a vector register: add, sub, mul, sh1add, sh2add and sh3add.
_RISCV_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    0x00000033: operator.add,
    0x40000033: operator.sub,
    0x02000033: operator.mul,
    0x20002033: lambda first, second: 2 * first + second,
    0x20004033: lambda first, second: 4 * first + second,
    0x20006033: lambda first, second: 8 * first + second,
}


def stack_bytes(core: Core, image: bytearray, start: int) -> int:
    """Of the function at that place in the image. The monitor's guard catches a frame that this overlooks."""
    if core.arch == "cortex-m":
        steps = _thumb_steps(image, start & ~1)
    else:
        steps = _riscv_steps(image, start, core.vector_bytes)
    return _MARGIN_BYTES + sum(step for step in steps if 0 < step <= _LARGEST_FRAME_BYTES)


def _bits(word: int, low: int, count: int) -> int:
    return word >> low & (1 << count) - 1


def _signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


def _read(image: bytearray, at: int, size: int) -> int:
    return int.from_bytes(image[at : at + size], "little")


def _riscv_steps(image: bytearray, at: int, vector_bytes: int) -> Iterator[int]:
    """How far each instruction lowers the stack pointer."""
    known, end = dict.fromkeys(range(32), 0), at + _PROLOGUE_BYTES  # the constants that it builds in registers
    while at < end:
        word = _read(image, at, 4)
        result, first, second = _bits(word, 7, 5), _bits(word, 15, 5), _bits(word, 20, 5)
        small = _signed(_bits(word, 12, 1) << 5 | _bits(word, 2, 5), 6)
        at += 4 if word & 3 == 3 else 2
        if word & 0x707F == 0x13:  # addi
            if result == first == _SP:
                yield -_signed(word >> 20, 12)
            elif result:
                known[result] = known[first] + _signed(word >> 20, 12)
        elif word & 0x7F == 0x37:  # lui
            known[result] = _signed(word & ~0xFFF, 32)
        elif word & 0xFE00707F == 0x1013:  # slli
            known[result] = known[first] << second
        elif word & 0xFE0FFFFF == 0x40010133:  # sub sp, sp, REGISTER
            yield known[second]
        elif word & 0xFFFFF07F == 0xC2202073:  # csrr REGISTER, vlenb
            known[result] = vector_bytes
        elif operation := _RISCV_ARITHMETIC.get(word & 0xFE00707F):
            known[result] = operation(known[first], known[second]) if result else 0
        elif word & 0xE003 == 0x8002 and _bits(word, 2, 5):  # c.mv and c.add
            known[result] = known[result] * _bits(word, 12, 1) + known[_bits(word, 2, 5)]
        elif word & 0xFC63 == 0x8C01:  # c.sub
            known[8 + _bits(word, 7, 3)] -= known[8 + _bits(word, 2, 3)]
        elif word & 0xFC63 == 0x9C41:  # c.mul
            known[8 + _bits(word, 7, 3)] *= known[8 + _bits(word, 2, 3)]
        elif word & 0xEF83 == 0x6101:  # c.addi16sp
            fields = zip((6, 2, 5, 3, 4, 12), range(4, 10), strict=True)
            yield -_signed(sum(_bits(word, source, 1) << place for source, place in fields), 10)
        elif word & 0xE003 == 0x0001:  # c.addi
            if result == _SP:
                yield -small
            else:
                known[result] += small
        elif word & 0xC003 == 0x4001:  # c.li and c.lui
            known[result] = small << 12 * _bits(word, 13, 1)
        elif word & 0xE003 == 0x0002:  # c.slli
            known[result] <<= _bits(word, 2, 5)


def _thumb_steps(image: bytearray, at: int) -> Iterator[int]:
    known, end = dict.fromkeys(range(16), 0), at + _PROLOGUE_BYTES
    while at < end:
        first, second, literals = _read(image, at, 2), _read(image, at + 2, 2), at + 4 & ~3
        constant = _bits(first, 10, 1) << 11 | _bits(second, 12, 3) << 8 | second & 0xFF
        is_to_sp = second & 0x8F00 == 0x0D00
        at += 4 if first >= 0xE800 else 2
        if first & 0xFF80 == 0xB080:  # sub sp, CONSTANT
            yield 4 * (first & 0x7F)
        elif first & 0xF800 == 0x4800:  # ldr REGISTER, =CONSTANT
            known[_bits(first, 8, 3)] = _signed(_read(image, literals + 4 * (first & 0xFF), 4), 32)
        elif first & 0xFF87 == 0x4485:  # add sp, REGISTER
            yield -known[_bits(first, 3, 4)]
        elif first & 0xFBFF == 0xF2AD and is_to_sp:  # subw sp, sp, CONSTANT
            yield constant
        elif first & 0xFBEF == 0xF1AD and is_to_sp:  # sub.w sp, sp, ROTATED_CONSTANT
            yield constant if constant < 0x100 else (0x80 | constant & 0x7F) << 32 - (constant >> 7)
