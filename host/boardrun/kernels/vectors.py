"""The registers in which a core computes with floats."""

from dataclasses import dataclass
from typing import NamedTuple

from boardrun.targets import Target

_FLOAT_BITS = 32
MOST_LANES = 128  # of a vector. A long formula keeps a dozen or two on the stack, which must stay small.
# LLVM would move the loads of an unrolled loop to its start, and then have too few registers for a tile's totals.
_IN_SOURCE_ORDER = ("-mllvm", "-enable-misched=false", "-mllvm", "-pre-RA-sched=source")


class TileLimit(NamedTuple):
    """The largest tile that a product may have. Its plan takes the cheapest within that."""

    pixels: int
    vectors: int  # of channels, each of one register


@dataclass(frozen=True)
class FloatUnit:
    lanes: int  # the floats in one register, which is 1 on a core without vectors of them
    registers: int
    longest_group: int = 1  # of registers that one instruction takes as a single vector
    multiplies_by_lane: bool = False  # whether a factor may be one lane of a register, which spares its own load
    multiplies_by_scalar: bool = False  # whether a factor may be in a scalar register, which spares a vector one
    adds_apart: bool = False  # whether a multiplication and then an addition take fewer cycles than both in one
    extremes_keep_nans: bool = False  # whether its own maximum and minimum give a NaN for one
    miscompares_nans: bool = False  # whether LLVM may make a comparison true for a NaN
    prefetches: bool = False  # whether it has an instruction that fetches into the cache
    c_flags: tuple[str, ...] = ()

    def registers_of(self, lanes: int) -> int:
        """Returns how many vectors of that width the registers hold."""
        return self.registers // self._registers_in(lanes)

    def cost_of(self, lanes: int) -> float:
        """Returns for how many instructions an operation on a vector of that width counts."""
        registers = self._registers_in(lanes)
        # A group is one instruction, but keeps the core busy for longer.
        return (1 + registers) / 2 if self.longest_group > 1 else registers

    def has_vector_of(self, lanes: int) -> bool:
        """Returns whether one vector can be set to just that length. clang would store 3 floats as 4."""
        return self.longest_group > 1 and 3 < lanes <= min(self.lanes * self.longest_group, MOST_LANES)

    def _registers_in(self, lanes: int) -> int:
        return max(1, (1 << (lanes - 1).bit_length()) // self.lanes)

    @property
    def has_scalar_factors(self) -> bool:
        """Whether a product's inputs go into scalar registers, one in each."""
        return self.lanes == 1 or self.multiplies_by_scalar


def float_unit(target: Target) -> FloatUnit | None:
    """Returns None for a core that computes floats in software, or that boardrun does not know."""
    has = target.llvm.has
    match target.architecture:
        case "x86_64" if has("avx512f"):
            return FloatUnit(16, 32, prefetches=True, c_flags=("-mprefer-vector-width=512",))
        case "x86_64":
            return FloatUnit(8 if has("avx") else 4, 16, prefetches=True)
        case "aarch64":
            return FloatUnit(4, 32, multiplies_by_lane=True, extremes_keep_nans=True, prefetches=True)
        case "armv7" if has("neon"):
            return FloatUnit(
                4, 16, multiplies_by_lane=True, extremes_keep_nans=True, prefetches=True, c_flags=_IN_SOURCE_ORDER
            )
        case "armv7":
            return FloatUnit(1, 32, c_flags=_IN_SOURCE_ORDER)
        case "cortex-m" if has("mve.fp"):
            return FloatUnit(4, 8, multiplies_by_scalar=True, miscompares_nans=True, c_flags=_IN_SOURCE_ORDER)
        case "cortex-m" if has("vfp4d16sp"):
            return FloatUnit(1, 32, adds_apart=target.llvm.cpu != "cortex-m7", c_flags=_IN_SOURCE_ORDER)
        case "riscv32" | "riscv64" if has("v", "zve32f", "zve64f", "zve64d") and target.compiled_vector_bits:
            return FloatUnit(
                target.compiled_vector_bits // _FLOAT_BITS,
                32,
                longest_group=8,
                multiplies_by_scalar=True,
                c_flags=_IN_SOURCE_ORDER,
            )
        case "riscv32" | "riscv64" if has("f", "d"):
            return FloatUnit(1, 32, c_flags=_IN_SOURCE_ORDER)
    return None
