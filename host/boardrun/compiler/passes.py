"""From stamped MLIR to a module: IREE's compiler, stopped halfway where a core needs a repair of its kernels."""

import re
from collections.abc import Sequence
from pathlib import Path

from boardrun.compiler.subprocesses import compiler_path, run_tool
from boardrun.util.subprocesses import PYTHON_MODULE

_RISCV_VECTORS = re.compile(r"-+iree-llvmcpu-target-(cpu-features=(.*,)?\+(v|zve\w+)(,|$)|cpu=(sifive|spacemit|andes))")
_KEEP_CHECKS = "--iree-opt-strip-assertions=false"  # higher levels would drop the checks of dynamic sizes


def run_compiler(source: Path, flags: Sequence[str], compiled: Path, failure: str) -> None:
    """It uses the folder of `source` for its own files. `failure` starts an error's message."""
    scratch, compiler = source.parent, [str(compiler_path()), *flags]
    if not any("iree-opt-strip-assertions" in flag for flag in flags):
        compiler.insert(1, _KEEP_CHECKS)
    if any(map(_RISCV_VECTORS.match, flags)) and not any("-compile-" in flag for flag in flags):
        halfway, stage = scratch / "kernels.mlirbc", "executable-sources"
        first = [*compiler, str(source), f"--compile-to={stage}", "--emit-mlir-bytecode", "-o", str(halfway)]
        run_tool(first, failure, scratch)
        run_tool([*PYTHON_MODULE, "boardrun.compiler.gathers", str(halfway)], failure, scratch)
        source, compiler = halfway, [*compiler, f"--compile-from={stage}"]
    run_tool([*compiler, str(source), "-o", str(compiled)], failure, scratch)
