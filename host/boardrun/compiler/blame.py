"""Finds the layers that keep a model from compiling, by trying each alone. The compiler itself stops at the first.

`python -m boardrun.compiler.blame SCRATCH` reads a pickled Job there, and leaves a line for each cause in blame.txt.
"""

import multiprocessing
import pickle
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from boardrun.compiler.importer import lower
from boardrun.compiler.job import Job
from boardrun.compiler.passes import run_stage
from boardrun.compiler.routines.linking import explain_missing
from boardrun.formats.table import reader_of
from boardrun.rewriting.repairs import Suspect
from boardrun.targets import Target
from boardrun.util.helpers import is_crash
from boardrun.util.limits import ToolStoppedError
from boardrun_proto.text import printable, shorten

_SECONDS = 120
_NAMES_SHOWN = 3  # for one cause
_FIRST_HALF = "--compile-to=stream"  # takes a tenth of the time, and finds most


def find_causes(job: Job) -> list[str]:
    source, flags = job.source, job.flags
    kinds, deadline = defaultdict[object, list[Suspect]](list), time.monotonic() + _SECONDS
    for suspect in reader_of(source).suspects(source, job.shapes):
        kinds[suspect.operator, suspect.reason, suspect.kind].append(suspect)
    causes = defaultdict[tuple[str, str], list[str]](list)
    for stage in [*flags, _FIRST_HALF], flags:
        for first, *others in kinds.values():
            if reason := first.reason or (
                time.monotonic() < deadline and _reason(first, source.suffix, job.target, stage)
            ):
                causes[first.operator, reason] += [each.layer for each in (first, *others)]
        if causes:
            break
    lines = [f"{operator} in {_listing(names)}: {reason}" for (operator, reason), names in causes.items()]
    if lines and time.monotonic() >= deadline:
        lines.append(f"(not every layer was tried in {_SECONDS} s)")
    return lines


def _reason(suspect: Suspect, suffix: str, target: Target, flags: Sequence[str]) -> str:
    if not suspect.model or not (problem := _try(suspect.model, suffix, target, flags)):
        return ""
    if missing := explain_missing(problem):
        return missing
    culprits = [words for words, model in suspect.variants() if not _try(model, suffix, target, flags)]
    return f"it does not compile with {' together with '.join(culprits) or f'the inputs {suspect.inputs}'}"


def _try(model: bytes, suffix: str, target: Target, flags: Sequence[str]) -> str:
    """What went wrong, if anything. It has a process of its own, since the converter crashes on some."""
    with tempfile.TemporaryDirectory() as folder:
        source, problem = Path(folder, f"layer{suffix}"), Path(folder, "problem.txt")
        source.write_bytes(model)
        problem.write_text("it crashed")
        process = multiprocessing.Process(target=_compile, args=(source, target, flags, problem))
        process.start()
        process.join()
        if process.exitcode and not is_crash(process.exitcode):
            raise ToolStoppedError("the compiler was stopped")  # which is no fault of this layer
        return problem.read_text()


def _compile(source: Path, target: Target, flags: Sequence[str], problem: Path) -> None:
    try:
        lowered = lower(Job(source, target, flags, may_add_defaults=False), imported := source.with_suffix(".mlirbc"))
        if not lowered.failure:
            run_stage(imported, flags, source.with_suffix(".out"), "", lowered.stage)
        problem.write_text(ascii(lowered.failure) if lowered.failure else "")
    except (ToolStoppedError, MemoryError, OSError):
        raise
    except Exception as error:  # the libraries report a bad model with many classes
        problem.write_text(ascii(error))


def _listing(names: Sequence[str]) -> str:
    shown = ", ".join(f'"{shorten(printable(name))}"' for name in names[:_NAMES_SHOWN])
    return f"{shown} and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else shown


def main(scratch: Path) -> None:
    job: Job = pickle.loads((scratch / "job").read_bytes())
    (empty := scratch / "empty.mlir").write_text("module {}")
    run_stage(empty, [*job.flags, _FIRST_HALF], scratch / "empty.out", "")  # a bad flag is no layer's fault
    (scratch / "blame.txt").write_text("\n".join(find_causes(job)), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
