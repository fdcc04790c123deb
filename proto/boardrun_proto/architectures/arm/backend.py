"""How the host compiles for Arm's application cores, in 64 and in 32 bits."""

from collections.abc import Sequence

from boardrun_proto.architectures.backend import Backend, MonitorBuild, VirtMachine
from boardrun_proto.architectures.settings import LlvmSettings, ZigTarget, turned_off, turned_on

# LLVM turns these on for every ARMv7-A, but they are optional.
_ASSUMED_OF_ARMV7 = ("neon", "d32")


class Aarch64(Backend):
    triple = "aarch64-linux-gnu"
    triple_pattern = "aarch64|arm64"
    # This is LLVM's layout without its wish to put bytes and halfwords on words. IREE takes that wish for a fact of
    # each load, and LLVM then takes a table of four bytes for its first.
    repair_flags = ("--iree-llvmcpu-target-data-layout=e-m:e-i64:64-i128:128-n32:64-S128-Fn32",)
    monitor = MonitorBuild(
        ZigTarget("aarch64-freestanding-none", "generic+strict_align-neon-fp_armv8"), "bare_aarch64.c", "bare_arm.ld"
    )
    virt_machine = VirtMachine("qemu-system-aarch64", "qemu-system-arm", ram_start=0x40000000)

    def gains_from_tiled_bytes(self, llvm: LlvmSettings) -> bool:
        return llvm.has("dotprod")


class Armv7(Backend):
    triple = "armv7a-unknown-linux-gnueabihf"
    triple_pattern = "arm(?!64)"
    monitor = MonitorBuild(
        ZigTarget("arm-freestanding-eabi", "generic+v7a+strict_align"), "bare_armv7.c", "bare_arm.ld"
    )
    virt_machine = VirtMachine("qemu-system-arm", "qemu-system-arm", ram_start=0x40000000)

    def llvm_settings(self, features: Sequence[str], vector_bits: int) -> LlvmSettings:
        if "neon" in features and "d32" not in features:
            features = sorted([*features, "d32"])  # NEON has those registers, and LLVM would drop it with them
        lacking = [name for name in _ASSUMED_OF_ARMV7 if name not in features]
        return LlvmSettings(self.triple, self.cpu, turned_on(features) + turned_off(lacking))

    def routines(self, llvm: LlvmSettings, *, has_halves: bool) -> ZigTarget:
        return ZigTarget("arm-freestanding-eabihf")
