"""The architectures that the host compiles for, under the names of boardrun_proto's table."""

from boardrun.targets import arm, cortex_m, riscv, x86
from boardrun.targets.backend import Backend

BACKENDS: dict[str, Backend] = {
    "x86_64": x86.X86(),
    "aarch64": arm.Aarch64(),
    "armv7": arm.Armv7(),
    "cortex-m": cortex_m.Thumb(),
    "riscv64": riscv.Riscv64(),
    "riscv32": riscv.Riscv32(),
}
