"""The registers in which a core computes with floats."""

from dataclasses import dataclass

from boardrun.targets import Target

_FLOAT_BITS = 32


@dataclass(frozen=True)
class FloatUnit:
    lanes: int  # the floats in one register, which is 1 on a core without vectors of them
    registers: int
    multiplies_by_lane: bool = False  # whether a factor may be one lane of a register, which spares its own load
    multiplies_by_scalar: bool = False  # whether a factor may be in a scalar register, which spares a vector one
    extremes_keep_nans: bool = False  # whether its own maximum and minimum give a NaN for one
    prefetches: bool = False  # whether it has an instruction that fetches into the cache
    c_flags: tuple[str, ...] = ()

    def registers_of(self, lanes: int) -> int:
        """Returns how many vectors of that width the registers hold."""
        return self.registers // max(1, lanes // self.lanes)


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
            return FloatUnit(4, 16, multiplies_by_lane=True, prefetches=True)
        case "riscv32" | "riscv64" if has("v", "zve32f", "zve64f", "zve64d") and target.compiled_vector_bits:
            return FloatUnit(target.compiled_vector_bits // _FLOAT_BITS, 32, multiplies_by_scalar=True)
        case "riscv32" | "riscv64" if has("f", "d"):
            return FloatUnit(1, 32)
    return None
