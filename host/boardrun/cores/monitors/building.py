"""Builds the monitor for a core."""

from pathlib import Path

from boardrun.util.zig import compile_c

_SOURCES = Path(__file__).with_name("sources")
# The monitor itself uses no floating point and no optional extension, so it runs on every core.
_RISCV = ("-mcmodel=medany",)
_TARGETS = {
    "riscv64": ("-target", "riscv64-freestanding-none", "-mcpu=generic_rv64+m+zicsr+zifencei", *_RISCV),
    "riscv32": ("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+zicsr+zifencei", *_RISCV),
    "armv7": ("-target", "arm-freestanding-eabi", "-mcpu=generic+v7a+strict_align"),
    "aarch64": ("-target", "aarch64-freestanding-none", "-mcpu=generic+strict_align-neon-fp_armv8"),
}
_FLAGS = (
    "-O2",
    "-s",
    "-static",
    "-nostdlib",
    "-ffreestanding",
    "-fno-builtin",
    "-fno-stack-protector",
    "-fno-sanitize=all",
)
_OMIT_FRAME_POINTER = "-fomit-frame-pointer"  # on Arm it would be r7, which holds a system call's number
RAM_BYTES_OFFSET = 0x1F0000  # from the start of RAM, as in bare.h


def linux_monitor(arch: str) -> Path:
    files = [str(_SOURCES / name) for name in ("monitor.c", "linux.c", "linux_commands.c", "linux_counters.c")]
    return compile_c(f"monitor-linux-{arch}", _SOURCES, [*_TARGETS[arch], *_FLAGS, _OMIT_FRAME_POINTER, *files])


def bare_monitor(arch: str, ram_start: int) -> Path:
    source, script = ("bare_riscv.c", "bare_riscv.ld") if "riscv" in arch else (f"bare_{arch}.c", "bare_arm.ld")
    files = [str(_SOURCES / name) for name in ("monitor.c", "bare.c", source)]
    layout = [f"-DRAM_START={ram_start:#x}", f"-Wl,-T,{_SOURCES / script}"]
    return compile_c(f"monitor-bare-{arch}", _SOURCES, [*_TARGETS[arch], *_FLAGS, *layout, *files])
