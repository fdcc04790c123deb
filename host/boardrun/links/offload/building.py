"""Builds C for a core with the compiler in the `ziglang` wheel, once."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from boardrun.util import progress
from boardrun.util.cache import cache_folder
from boardrun.util.extras import require_extra
from boardrun_proto.errors import ConnectError

_SOURCES = Path(__file__).with_name("monitor")
# The monitor itself uses no floating point and no optional extension, so it runs on every core.
_RISCV = ("-mcmodel=medany",)
_TARGETS = {
    "riscv64": ("-target", "riscv64-freestanding-none", "-mcpu=generic_rv64+m+zicsr+zifencei", *_RISCV),
    "riscv32": ("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+zicsr+zifencei", *_RISCV),
    "armv7": ("-target", "arm-freestanding-eabi", "-mcpu=generic+v7a+strict_align"),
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
    return build(f"monitor-linux-{arch}", _SOURCES, [*_TARGETS[arch], *_FLAGS, _OMIT_FRAME_POINTER, *files])


def bare_monitor(arch: str, ram_start: int) -> Path:
    family = "armv7" if arch == "armv7" else "riscv"
    files = [str(_SOURCES / name) for name in ("monitor.c", "bare.c", f"bare_{family}.c")]
    layout = [f"-DRAM_START={ram_start:#x}", f"-Wl,-T,{_SOURCES / f'bare_{family}.ld'}"]
    return build(f"monitor-bare-{arch}", _SOURCES, [*_TARGETS[arch], *_FLAGS, *layout, *files])


def build(name: str, sources: Path, arguments: Sequence[str]) -> Path:
    """Runs `zig cc`, unless the cache has its output for these arguments and this folder's files."""
    for module in ("ziglang", "elftools"):
        require_extra("offload", module, "running kernels on a RISC-V or ARMv7 core")
    digest = hashlib.sha256(
        repr([version("ziglang"), *(word.replace(str(sources), "") for word in arguments)]).encode()
    )
    for source in sorted(sources.glob("*.*")):
        digest.update(source.read_bytes())
    cache = cache_folder("offload")
    path = cache / f"{Path(name).stem}-{digest.hexdigest()[:16]}{Path(name).suffix}"
    if not path.exists():
        with progress.step(f"building {name}"), tempfile.TemporaryDirectory(dir=cache) as scratch:
            output = Path(scratch, name)
            done = subprocess.run(
                [sys.executable, "-P", "-m", "ziglang", "cc", *arguments, "-o", output],
                env=os.environ | {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch},
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise ConnectError(f"building {name} failed:\n{done.stderr.strip()[-2000:]}")
            output.replace(path)
    return path
