"""The architectures that the host compiles for, under the names of boardrun_proto's table."""

from boardrun_proto.architectures.arm import backend as arm
from boardrun_proto.architectures.backend import Backend
from boardrun_proto.architectures.riscv import backend as riscv
from boardrun_proto.architectures.thumb import backend as cortex_m
from boardrun_proto.architectures.x86 import backend as x86

BACKENDS: dict[str, Backend] = {
    "x86_64": x86.X86(),
    "aarch64": arm.Aarch64(),
    "armv7": arm.Armv7(),
    "cortex-m": cortex_m.Thumb(),
    "riscv64": riscv.Riscv64(),
    "riscv32": riscv.Riscv32(),
}
