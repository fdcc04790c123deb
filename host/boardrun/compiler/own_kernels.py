"""Where boardrun writes kernels of its own, and what they add to the key of a cached module."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from boardrun import kernels
from boardrun.compiler.flags import flag_values
from boardrun.compiler.job import CompileJob
from boardrun.compiler.passes import stops_early
from boardrun.formats.table import format_of
from boardrun.kernels.int8.backends.base import Backend
from boardrun.kernels.int8.backends.table import backend_for
from boardrun.util.digests import file_digest, make_key
from boardrun.util.extras import is_installed

_BACKENDS_FLAG = "iree-hal-local-target-device-backends"
_STATIC_LIBRARY_FLAG = "iree-llvmcpu-link-static"


def own_backend(job: CompileJob) -> Backend | None:
    """Returns the back end that writes this job's int8 kernels, or None if they are all left to IREE."""
    if not job.may_add_defaults or not format_of(job.source).has_int8_layers:
        return None
    values = flag_values(job.flags)
    # In these cases, IREE never links the object file that has the kernels.
    is_static_library = values.get(_STATIC_LIBRARY_FLAG, "false") not in ("false", "0")
    if stops_early(job.flags) or is_static_library or values.get(_BACKENDS_FLAG) != "llvm-cpu":
        return None
    return backend_for(job.target)


def own_kernels_key(job: CompileJob) -> list[str]:
    """Returns all else that the job's kernels depend on. A module that was made without zig is made again with it."""
    if not own_backend(job):
        return []
    return [generator_digest(), version("ziglang") if is_installed("ziglang") else ""]


@cache
def generator_digest() -> str:
    """Returns a digest of the generator's code and templates."""
    folder = Path(kernels.__file__).parent
    files = sorted(path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return make_key(*map(file_digest, files))
