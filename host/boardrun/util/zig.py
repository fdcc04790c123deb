"""Compiles C for any core, with the compiler in the `ziglang` wheel."""

import os
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from boardrun.util.cache import cached
from boardrun.util.digests import file_digest
from boardrun.util.extras import require_extra
from boardrun.util.subprocesses import PYTHON_MODULE
from boardrun_proto.errors import ConnectError


def compile_c(name: str, sources: Path, arguments: Sequence[str]) -> Path:
    """The cached output of `zig cc`, for these arguments and the files in the folder `sources`."""

    def build(result: Path, scratch: Path) -> None:
        done = subprocess.run(
            [*PYTHON_MODULE, "ziglang", "cc", *arguments, "-o", result / name],
            env=os.environ | dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(scratch)),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise ConnectError(f"building {name} failed:\n{done.stderr.strip()[-2000:]}")

    for module in ("ziglang", "elftools"):
        require_extra("offload", module, "offloading kernels to a core")
    words = [word.replace(str(sources), "") for word in arguments]
    recipe = name, version("ziglang"), words, list(map(file_digest, sorted(sources.glob("*.*"))))
    return cached("offload", recipe, f"building {name}", build) / name
