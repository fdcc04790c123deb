"""Where boardrun writes kernels of its own, and what they add to the key of a cached module."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from boardrun import kernels
from boardrun.compiler.flags import flag_values
from boardrun.compiler.job import CompileJob
from boardrun.compiler.own_flags import tile_limit
from boardrun.compiler.passes import stops_early
from boardrun.formats.table import format_of
from boardrun.kernels.floats.plans.plan import Core
from boardrun.kernels.vectors import float_unit
from boardrun.util.digests import file_digest, make_key
from boardrun.util.extras import is_installed
from boardrun.util.limits import KERNELS

_BACKENDS_FLAG = "iree-hal-local-target-device-backends"
_STATIC_LIBRARY_FLAG = "iree-llvmcpu-link-static"
# With these, the user asks IREE to compute float layers in another way, which our kernels would silently undo.
_REWRITING_FLAGS = ("iree-global-opt-demote-", "iree-opt-numeric-precision-reduction", "iree-preprocessing-")


def may_launch_quantized_kernels(job: CompileJob) -> bool:
    """Returns whether the job's reader may give quantized layers to boardrun's kernels, if the core has any."""
    return format_of(job.source).has_int8_layers and _may_launch_kernels(job)


def float_core(job: CompileJob) -> Core | None:
    """Returns the core to write this job's float kernels for, or None if they are all left to IREE."""
    unit = float_unit(job.target)
    rewrites_layers = any(name.startswith(_REWRITING_FLAGS) for name in flag_values(job.flags))
    if not unit or rewrites_layers or not _may_launch_kernels(job):
        return None
    return Core(job.target, unit, tile_limit(job.flags))


def _may_launch_kernels(job: CompileJob) -> bool:
    if not job.may_add_defaults:
        return False
    values = flag_values(job.flags)
    # In these cases, IREE never links the object file that has the kernels.
    is_static_library = values.get(_STATIC_LIBRARY_FLAG, "false") not in ("false", "0")
    return not stops_early(job.flags) and not is_static_library and values.get(_BACKENDS_FLAG) == "llvm-cpu"


def own_kernels_key(job: CompileJob) -> list[str]:
    """Returns all else that the job's kernels depend on.

    So a module that lacks them for want of zig, or of time to build them, is made again once it has that.
    """
    if not _may_launch_kernels(job):
        return []
    return [generator_digest(), version("ziglang") if is_installed("ziglang") else "", str(KERNELS.seconds())]


@cache
def generator_digest() -> str:
    """Returns a digest of the generator's code and templates."""
    folder = Path(kernels.__file__).parent
    files = sorted(path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return make_key(*map(file_digest, files))
