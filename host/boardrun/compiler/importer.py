"""The process that takes a source as far as its kernels: `python -m boardrun.compiler.importer SCRATCH`.

It reads a pickled Job in SCRATCH, and leaves module.mlirbc and a pickled Lowered there.
"""

import io
import pickle
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from iree.compiler import ir

from boardrun.compiler.defaults import default_flags
from boardrun.compiler.flags import merge_flags, without_helium_floats
from boardrun.compiler.formats import Imported, format_of, reader_of
from boardrun.compiler.job import Job, Lowered
from boardrun.compiler.operations import nested, public_functions
from boardrun.compiler.passes import DISPATCHES, KERNELS, TILES, has_riscv_vectors, has_stages, run_stage
from boardrun.compiler.returned_inputs import keep_returned_inputs
from boardrun.compiler.stages.fills import widen_fills
from boardrun.compiler.stages.gathers import repair_gathers
from boardrun.compiler.stages.index_operations import replace_index_operations
from boardrun.compiler.stages.launches import LaunchMarks
from boardrun.compiler.stages.memory import planned_memory
from boardrun.compiler.stages.tiles import choose_tiles, wants_tiles
from boardrun.compiler.stamps import reflect, stamp
from boardrun_proto.errors import ModelError
from boardrun_proto.vmfb.stamps import LAYERS_STAMP, MEMORY_STAMP


def lower(job: Job, target: Path) -> Lowered:
    has_layers = format_of(job.source).has_layers
    imported: Imported = reader_of(job.source).read(job.source, job.shapes)
    stamp(imported, job.signatures, job.has_routines)
    keep_returned_inputs(module := imported.module.operation)
    types = {str(value.type) for each in nested(module) for value in (*each.operands, *each.results)}
    has_halves = any(re.search(r"(?<!b)f16", type_) for type_ in types)
    defaults = default_flags(job.flags, imported.layers.values(), types) if job.may_add_defaults else []
    flags = merge_flags(defaults, job.flags)
    if has_halves:
        flags = without_helium_floats(flags)
    marks, names = LaunchMarks(imported.layers), set(public_functions(module))
    _save(module, target)
    del imported, module  # a model may be large
    lowered = Lowered(flags, has_halves, len(flags) > len(job.flags), KERNELS if has_stages(flags) else "")
    try:
        if lowered.stage:
            with _advanced(target, flags, job, "", DISPATCHES) as module:
                replace_index_operations(module)
                marks.mark(module)
            with _advanced(target, flags, job, DISPATCHES, KERNELS) as module:
                for function in (each for name, each in public_functions(module).items() if name in names):
                    reflect(function, LAYERS_STAMP, marks.read(function, with_macs=not has_layers))
                    reflect(function, MEMORY_STAMP, planned_memory(function))
                if has_riscv_vectors(flags):
                    repair_gathers(module)
                if job.may_add_defaults and widen_fills(module):
                    lowered = replace(lowered, has_defaults=True)
                if job.may_add_defaults and wants_tiles(module, flags):
                    lowered = replace(lowered, has_defaults=True, stage=TILES)
        if lowered.stage == TILES:
            with _advanced(target, flags, job, KERNELS, TILES) as module:
                choose_tiles(module, flags)
    except ModelError as error:
        return replace(lowered, failure=str(error))
    return lowered


@contextmanager
def _advanced(path: Path, flags: Sequence[str], job: Job, after: str, to: str) -> Iterator[Any]:
    """Takes the module in that file to a later stage, at which it can be changed."""
    run_stage(path, flags, staged := path.with_name(f"{to}.mlirbc"), f"cannot compile {job.source}", after, to)
    if not staged.exists():
        raise ModelError(f"the compiler made no module of {job.source}; check the compile flags")
    with ir.Context():
        yield (module := ir.Module.parse(staged.read_bytes()).operation)
        _save(module, path)
    staged.unlink()


def _save(module: Any, path: Path) -> None:
    module.write_bytecode(content := io.BytesIO())
    path.write_bytes(content.getbuffer())


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    try:
        lowered = lower(pickle.loads((scratch / "job").read_bytes()), scratch / "module.mlirbc")
    except Exception as error:  # the libraries report a bad model with many classes
        sys.exit(str(error) or type(error).__name__)
    (scratch / "lowered").write_bytes(pickle.dumps(lowered))
