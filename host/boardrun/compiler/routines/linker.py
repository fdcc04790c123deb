"""A linker for microcontrollers: IREE's own, which also packs its segments and adds soft floating point."""

import shlex
from pathlib import Path

from boardrun.compiler.flags import Target
from boardrun.compiler.subprocesses import compiler_path
from boardrun.util.cache import cached
from boardrun.util.zig import compiler_runtime

_ARM, _RISCV = 40, 243  # in an ELF header
# IREE links the code that folds constants on this machine with the same program, so the object's machine decides.
_SCRIPT = """#!/bin/sh
for word; do case $word in *.o) object=$word;; esac; done
[ $(od -An -j18 -N1 -tu1 "$object") -eq {machine} ] || exec {linker} "$@"
exec {linker} "$@" {objects} -z max-page-size=64
"""


def packing_linker(target: Target) -> Path:
    if target.triple.startswith("thumb"):
        abi, cpu = ("eabihf", "cortex_m4+vfp4d16sp") if target.triple.endswith("hf") else ("eabi", "cortex_m3")
        cpu = "cortex_m0" if target.triple.startswith("thumbv6") else cpu
        machine, objects = _ARM, [compiler_runtime(f"thumb-freestanding-{abi}", cpu)]
    elif target.has_fpu:  # our own routines are enough, as on a larger core
        machine, objects = _RISCV, []
    else:
        cpu = "+".join(["generic_rv32", *sorted(target.features & {"m", "c"})])
        machine, objects = _RISCV, [compiler_runtime("riscv32-freestanding-none", cpu)]
    linker = shlex.quote(str(compiler_path().with_name("iree-lld")))
    script = _SCRIPT.format(machine=machine, linker=linker, objects=shlex.join(map(str, objects)))

    def write(result: Path, _: Path) -> None:
        (result / "link").write_text(script)
        (result / "link").chmod(0o755)

    return cached("offload", script, "", write) / "link"
