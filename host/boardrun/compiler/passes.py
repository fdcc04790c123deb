"""Runs IREE's compiler from one stage to another."""

import re
from collections.abc import Sequence
from pathlib import Path

from boardrun.compiler.subprocesses import compiler_path, run_tool

DISPATCHES, KERNELS, TILES = "dispatch-creation", "executable-sources", "executable-configurations"
_RISCV_VECTORS = re.compile(r"-+iree-llvmcpu-target-(cpu-features=(.*,)?\+(v|zve\w+)(,|$)|cpu=(sifive|spacemit|andes))")
_KEEP_CHECKS = "--iree-opt-strip-assertions=false"  # higher levels would drop the checks of dynamic sizes


def has_riscv_vectors(flags: Sequence[str]) -> bool:
    return any(map(_RISCV_VECTORS.match, flags))


def has_stages(flags: Sequence[str]) -> bool:
    """Not where the user names a stage."""
    return not any(re.match(r"-+compile-", flag) for flag in flags)


def run_stage(source: Path, flags: Sequence[str], target: Path, failure: str, after: str = "", to: str = "") -> None:
    """By default from the start to a module. `failure` starts an error's message."""
    command = [str(compiler_path()), _KEEP_CHECKS, *flags, str(source), "-o", str(target)]
    if after:
        command.append(f"--compile-from={after}")
    if to:
        command += [f"--compile-to={to}", "--emit-mlir-bytecode"]
    run_tool(command, failure, source.parent)
