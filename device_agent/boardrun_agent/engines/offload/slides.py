"""A repair of LLVM's code for RISC-V vectors.

Where the source of a `vslideup` is undefined, LLVM may give it the register of the result, and then the instruction is
illegal. Doing nothing is as right, since the elements that it would write are undefined too.
"""

from boardrun_agent.util.machine_code import assemble, riscv_instructions

_KIND_MASK, _SLIDES_UP = 0xFC00707F, (0x38003057, 0x38004057)  # by a constant, and by a register
_RESULT_SHIFT, _SOURCE_SHIFT = 7, 20
_NOTHING = assemble(0x00000013)


def remove_illegal_slides(image: bytearray, code: range) -> None:
    for at, word in riscv_instructions(image, code):
        if word & _KIND_MASK in _SLIDES_UP and word >> _RESULT_SHIFT & 31 == word >> _SOURCE_SHIFT & 31:
            image[at : at + 4] = _NOTHING
