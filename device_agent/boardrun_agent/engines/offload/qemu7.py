"""A way around a fault of QEMU 7: it aborts on RVV's truncating conversions, which every vector `exp` uses.

Each becomes a jump to a detour, which makes the ordinary conversion in the rounding mode "toward zero".
Kernels use neither gp nor tp. The detour adds its extra instructions to gp, which the monitor takes off its counts.

Only the copy in the emulator is changed. The module is right as it is, and detours must never be shipped.
"""

from boardrun_proto.architectures.riscv.instructions import full_instructions
from boardrun_proto.architectures.words import assemble

_CONVERSION_MASK, _CONVERSION = 0xFC00707F, 0x48001057
_KIND_SHIFT = 15  # of five bits that say which conversion it is
_TRUNCATING, _TO_ORDINARY = (6, 7, 14, 15, 22, 23), 6
_ROUND_TOWARD_ZERO = 0x0020D273  # fsrmi tp, 1
_RESTORE_ROUNDING = 0x00221073  # fsrm tp
_COUNT_EXTRA = 0x00518193  # addi gp, gp, 5
_JUMP_REACH = 1 << 20


def add_detours(image: bytearray, code: range) -> None:
    """Appends them to the image, in which `code` holds nothing but instructions."""
    image.extend(bytes(-len(image) % 4))
    for at, word in full_instructions(image, code):
        detour = len(image)
        is_faulty = word & _CONVERSION_MASK == _CONVERSION and word >> _KIND_SHIFT & 31 in _TRUNCATING
        if is_faulty and detour + 16 - at < _JUMP_REACH:
            ordinary = word - (_TO_ORDINARY << _KIND_SHIFT)
            image += assemble(_ROUND_TOWARD_ZERO, ordinary, _RESTORE_ROUNDING, _COUNT_EXTRA)
            image += assemble(_jump(at + 4 - len(image)))
            image[at : at + 4] = assemble(_jump(detour - at))


def _jump(offset: int) -> int:
    """jal zero, OFFSET"""
    bits = offset % (1 << 21)
    return (bits >> 20) << 31 | (bits >> 1 & 0x3FF) << 21 | (bits >> 11 & 1) << 20 | bits & 0xFF000 | 0x6F
