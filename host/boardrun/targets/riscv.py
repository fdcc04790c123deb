"""RISC-V, in 64 and in 32 bits."""

import re
from collections.abc import Sequence

from boardrun.targets.backend import Backend
from boardrun.targets.settings import LlvmSettings, Switch, ZigTarget, turned_on
from boardrun_proto.architectures import has_riscv_vectors

_IMPLIES_AN_FPU = re.compile(r"[fdv]|zve\d+[fd]|zv?f(?!inx).+")


class _Riscv(Backend):
    needs_own_tiles = True

    def has_faulty_gathers(self, llvm: LlvmSettings) -> bool:
        return llvm.has_unlisted_features or has_riscv_vectors(llvm.features)


class Riscv64(_Riscv):
    triple = "riscv64-unknown-elf"
    triple_pattern = "riscv64"
    cpu = "generic-rv64"

    def llvm_settings(self, features: Sequence[str], vector_bits: int) -> LlvmSettings:
        abi = "lp64d" if "d" in features else "lp64"
        return LlvmSettings(self.triple, self.cpu, _switches(features, vector_bits), abi)

    def routines(self, llvm: LlvmSettings, *, has_halves: bool) -> ZigTarget | None:
        if has_halves and not llvm.has("zfh", "zfhmin"):
            return ZigTarget("riscv64-freestanding-none")
        return None


class Riscv32(_Riscv):
    triple = "riscv32-unknown-elf"
    triple_pattern = "riscv32"
    cpu = "generic-rv32"

    def llvm_settings(self, features: Sequence[str], vector_bits: int) -> LlvmSettings:
        return LlvmSettings(self.triple, self.cpu, _switches(features, vector_bits), "ilp32", names_abi_first=True)

    def routines(self, llvm: LlvmSettings, *, has_halves: bool) -> ZigTarget:
        return ZigTarget("riscv32-freestanding-none")

    def is_packed(self, llvm: LlvmSettings, *, is_microcontroller: bool) -> bool:
        may_have_fpu = _has_fpu(llvm) or llvm.has_unlisted_features
        return is_microcontroller or not may_have_fpu

    def soft_arithmetic(self, llvm: LlvmSettings) -> ZigTarget | None:
        if _has_fpu(llvm):  # our own routines are enough, as on a larger core
            return None
        extensions = [name for name in ("c", "m") if llvm.has(name)]
        return ZigTarget("riscv32-freestanding-none", "+".join(["generic_rv32", *extensions]))


def _switches(features: Sequence[str], vector_bits: int) -> tuple[Switch, ...]:
    length = [f"zvl{vector_bits}b"] if vector_bits else []
    return turned_on([*features, *length])


def _has_fpu(llvm: LlvmSettings) -> bool:
    return any(map(_IMPLIES_AN_FPU.fullmatch, llvm.features))
