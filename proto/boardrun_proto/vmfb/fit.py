"""Whether a module can run on a CPU. IREE checks the architecture late, and the features never."""

import re
from typing import Protocol

from boardrun_proto.architectures import ARCHITECTURES
from boardrun_proto.errors import UnfitModuleError
from boardrun_proto.vmfb.module import Module, Target
from boardrun_proto.vmfb.stamps import ROUTINES_STAMP

_ARM_CPUS_WITHOUT_FMA = ("", "generic", "cortex-a8", "cortex-a9")


class CpuFacts(Protocol):
    @property
    def arch(self) -> str: ...
    @property
    def features(self) -> tuple[str, ...]: ...
    @property
    def vector_bits(self) -> int: ...


def check_fit(module: Module, cpu: CpuFacts, *, check_features: bool = True) -> list[str]:
    """Raises UnfitModuleError, or returns warnings about a module that will run."""
    arch, architecture = cpu.arch, ARCHITECTURES[cpu.arch]
    if "hal_inline" in module.dependencies:
        raise UnfitModuleError("the module uses an inline execution model, so it does not say what CPU it needs")
    formats = ", ".join(dict.fromkeys(target.format for target in module.targets))
    native = [target for target in module.targets if target.format.endswith(f"-elf-{architecture.iree_name}")]
    if module.targets and not native:
        if not any(target.format.startswith("vmvx") for target in module.targets):
            raise UnfitModuleError(f"the module is compiled for {formats}, but the device is {arch}")
        return [f"the module ({formats}) has no {arch} code, so its counts are those of IREE's VMVX interpreter"]
    if not native:
        return []
    target = native[0]  # IREE takes the first variant for the architecture, whatever features it needs
    # A missing instruction traps, but vectors that are too short give wrong numbers. So this check is never skipped.
    if 0 < cpu.vector_bits < (needed := _vector_bits(target)):
        raise UnfitModuleError(
            f"the module is compiled for vectors of at least {needed} bits, but this device's have {cpu.vector_bits}"
        )
    missing = sorted(target.features.intersection(architecture.features).difference(cpu.features))
    if missing and check_features:
        raise UnfitModuleError(
            f"the module is compiled for CPU features that this {arch} device lacks: {', '.join(missing)} "
            f"(it has {', '.join(cpu.features) or 'no optional ones'}); "
            "check_target=False or --no-check-target loads it anyway"
        )
    stamped = any(ROUTINES_STAMP in function.reflection for function in module.functions.values())
    if target.format in ("embedded-elf-arm_32", "embedded-elf-riscv_32", "embedded-elf-unknown") and not stamped:
        return [_warning_about_routines(target, may_refuse=check_features)]
    return []


def _warning_about_routines(target: Target, *, may_refuse: bool) -> str:
    """A module keeps no trace of which routines it calls, so this goes by its target alone."""
    broken = "exp, log, floor and round of f64"
    has_fma = target.cpu not in _ARM_CPUS_WITHOUT_FMA or any(
        name.startswith(("vfp4", "fp-armv8")) for name in target.features
    )
    if target.format.endswith("arm_32") and not has_fma:
        if may_refuse:
            raise UnfitModuleError(
                "the module is compiled for ARMv7 without fused multiply-add (vfp4), where IREE's own routines make "
                "exp, tanh and softmax hang or give wrong numbers; check_target=False or --no-check-target loads it"
            )
        broken = "exp, tanh, softmax and most other functions"
    return (
        f"the module has IREE's own 32-bit routines, with which {broken} hang or give wrong numbers; "
        "if it uses any, load its source or compile it with `boardrun compile`"
    )


def _vector_bits(target: Target) -> int:
    stated = [int(match[1]) for name in target.features if (match := re.fullmatch(r"zvl(\d+)b", name))]
    return max([*stated, 128 if "v" in target.features else 0])
