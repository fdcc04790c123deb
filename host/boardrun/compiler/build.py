"""From a model's source file to a cached .vmfb. Only subprocesses import ONNX and the compiler."""

import json
import os
import textwrap
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from boardrun.compiler.dependencies import flag_files, source_digests
from boardrun.compiler.formats import EXPORT_LINES, FORMATS
from boardrun.compiler.passes import run_compiler
from boardrun.compiler.routines.linking import explain_missing, with_routines
from boardrun.compiler.subprocesses import run_tool
from boardrun.util.cache import cached
from boardrun.util.digests import file_digest
from boardrun.util.extras import require_extra
from boardrun.util.subprocesses import PYTHON_MODULE
from boardrun_proto import vmfb
from boardrun_proto.errors import InputError, ModelError
from boardrun_proto.signature import Signature, to_json
from boardrun_proto.text import brief

# Raise this with any change to what the same source and flags compile to.
_RECIPE_VERSION = 11
_REMEDY = (
    "Export the model with other operators or options in their place, or end it before them and do the rest on the "
    "host. boardrun's docs/operators.md lists what runs."
)
_compilers = threading.Semaphore(os.cpu_count() or 1)


def is_source(path: Path) -> bool:
    """Raises for a file that must be exported first."""
    if lines := EXPORT_LINES.get(path.suffix.lower()):
        first, second = lines[0].format(str(path)), lines[1]
        raise ModelError(
            f"{path} is for PyTorch, which alone can run it. Export it to ONNX, in Python:\n  {first}\n  {second}"
        )
    return path.suffix.lower() in FORMATS


def compile_model(
    source: Path,
    device_flags: Sequence[str],
    extra_flags: Sequence[str] = (),
    signatures: Mapping[str, Signature] | None = None,
) -> Path:
    """Returns a file that the cache owns: read it soon, and never change it."""
    if not is_source(source):
        raise ModelError(f"cannot compile {source}: expected a name that ends in {', '.join(FORMATS)}")
    suffix = source.suffix.lower()
    format_ = FORMATS[suffix]
    for module in format_.packages:
        require_extra(format_.extra, module, f"compiling {source.name}")
    merged = merge_flags(device_flags, extra_flags)
    described = {name: to_json(signature) for name, signature in (signatures or {}).items()}
    versions = [version(package) for package in format_.packages.values()]

    def build(result: Path, scratch: Path) -> None:
        with _compilers, _naming_layers(source, linked or merged, scratch):
            _import(source, described, scratch, has_routines=bool(linked))
            final = linked or with_routines(merged, has_halves=(scratch / "module.f16").exists()) or merged
            _compile(source, final, scratch, result / "module.vmfb")
        if source_digests(source) != before:
            raise ModelError(f"{source} or its data changed while it was being compiled; try again")

    try:
        if not source.is_file() or not source.stat().st_size:
            found = "an empty file" if source.is_file() else "not a file"
            raise ModelError(f"expected a model, but {source} is {found if source.exists() else 'missing'}")
        linked, before = with_routines(merged), source_digests(source)
        flags = linked or merged, list(map(file_digest, flag_files(linked or merged)))
        recipe = _RECIPE_VERSION, suffix, before, flags, versions, described
        return cached("modules", recipe, f"compiling {source.name}", build) / "module.vmfb"
    except OSError as error:
        raise ModelError(f"cannot compile {source}: {error}") from None


def merge_flags(device_flags: Sequence[str], extra_flags: Sequence[str]) -> list[str]:
    def name(flag: str) -> str:
        return flag.partition("=")[0].lstrip("-")

    if isinstance(extra_flags, str) or not all(isinstance(f, str) and "\0" not in f for f in extra_flags):
        raise InputError(f"compile_flags: expected a list of strings, got {brief(extra_flags)}")
    replaced = set(map(name, extra_flags))
    if "o" in replaced:
        raise InputError("compile_flags: -o is not allowed; `boardrun compile MODEL -o FILE` saves a module")
    return [*(flag for flag in device_flags if name(flag) not in replaced), *extra_flags]


@contextmanager
def _naming_layers(source: Path, flags: Sequence[str], scratch: Path) -> Iterator[None]:
    """Puts the layers that are the cause before the text of a failure."""
    try:
        yield
    except ModelError as error:
        if FORMATS[source.suffix.lower()].has_layers:
            with suppress(ModelError):  # the file cannot be read at all
                run_tool([*PYTHON_MODULE, "boardrun.compiler.blame", str(source), str(scratch), *flags], "", scratch)
        if not (found := scratch / "blame.txt").exists() or not (causes := found.read_text(encoding="utf-8")):
            raise
        said = str(error).partition("\n")[2]
        if all(part in causes for part in said.strip().removesuffix("...").split("; ")):  # our own refusals
            said = ""
        lines = [f"cannot compile {source}, because of these layers:", textwrap.indent(causes, "  "), _REMEDY]
        raise ModelError("\n".join(lines + [f"The compiler said:\n{said}"] * bool(said))) from None


def _import(source: Path, described: Mapping[str, object], scratch: Path, *, has_routines: bool) -> None:
    """Leaves stamped MLIR in `scratch`."""
    (scratch / "signatures.json").write_text(json.dumps(described))
    command = [*PYTHON_MODULE, "boardrun.compiler.importer", str(source), str(scratch)]
    if has_routines:
        command.append("--routines")
    run_tool(command, f"cannot import {source}", scratch)


def _compile(source: Path, flags: Sequence[str], scratch: Path, compiled: Path) -> None:
    try:
        run_compiler(scratch / "module.mlirbc", flags, compiled, f"cannot compile {source}")
    except ModelError as error:
        if reason := explain_missing(str(error)):
            raise ModelError(f"cannot compile {source}: {reason}") from None
        raise
    if not compiled.exists():
        raise ModelError(f"the compiler made no module of {source}; check the compile flags")
    with compiled.open("rb") as file:
        vmfb.read_module(file)  # holds each stamp against what the compiler itself declares
