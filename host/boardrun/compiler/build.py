"""From a model's source file to a cached .vmfb. Only subprocesses import ONNX and the compiler."""

import json
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from boardrun.compiler.formats import FORMATS
from boardrun.compiler.module_cache import ModuleCache
from boardrun.compiler.routines.linking import explain_missing, with_routines
from boardrun.compiler.subprocesses import compiler_path, run_tool
from boardrun.util import progress
from boardrun.util.cache import cache_folder
from boardrun.util.digests import file_digest, make_key
from boardrun.util.extras import require_extra
from boardrun_proto import vmfb
from boardrun_proto.errors import InputError, ModelError
from boardrun_proto.signature import Signature, to_json

# Raise this with any change to what the same source and flags compile to.
_RECIPE_VERSION = 5
_locks: dict[str, threading.Lock] = {}
_compilers = threading.Semaphore(os.cpu_count() or 1)


def is_source(path: Path) -> bool:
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
    cache = ModuleCache(cache_folder("modules"))
    try:
        if not source.is_file() or not source.stat().st_size:
            found = "an empty file" if source.is_file() else "not a file"
            raise ModelError(f"expected a model, but {source} is {found if source.exists() else 'missing'}")
        linked = with_routines(merged)
        flags = linked or merged
        digest = file_digest(source)
        key = make_key(_RECIPE_VERSION, suffix, digest, flags, _flag_digests(flags), versions, described)
        with _locks.setdefault(key, threading.Lock()):  # so that threads which want one module compile it once
            if cached := cache.find(make_key(key, _data_digests(source, cache.data_files(key)))):
                return cached
            with _compilers, progress.step(f"compiling {source.name}"), cache.scratch() as folder:
                scratch = Path(folder)
                data_digests = _import(source, described, scratch, has_routines=bool(linked))
                compiled = _compile(source, flags, scratch)
                if (digest, data_digests) != (file_digest(source), _data_digests(source, list(data_digests))):
                    raise ModelError(f"{source} or its data changed while it was being compiled; try again")
                if data_digests:
                    cache.add_data_files(key, list(data_digests), scratch)
                return cache.add(make_key(key, data_digests), compiled)
    except OSError as error:
        raise ModelError(f"cannot compile {source}: {error}") from None


def merge_flags(device_flags: Sequence[str], extra_flags: Sequence[str]) -> list[str]:
    def name(flag: str) -> str:
        return flag.partition("=")[0].lstrip("-")

    if isinstance(extra_flags, str) or not all(isinstance(f, str) and "\0" not in f for f in extra_flags):
        raise InputError(f"compile_flags: expected a list of strings, got {extra_flags!r:.200}")
    replaced = set(map(name, extra_flags))
    if "o" in replaced:
        raise InputError("compile_flags: -o is not allowed; `boardrun compile MODEL -o FILE` saves a module")
    return [*(flag for flag in device_flags if name(flag) not in replaced), *extra_flags]


def _flag_digests(flags: Sequence[str]) -> list[str]:
    """A flag can name a file that shapes the module, such as a tuning spec or parameters to import."""
    paths = (Path(word) for flag in flags for word in re.split("[=,]|^@", flag))
    return [digest for path in paths if (digest := _digest_if_file(path))]


def _data_digests(source: Path, names: Sequence[str]) -> dict[str, str | None]:
    return {name: _digest_if_file(source.parent / name) for name in names}


def _digest_if_file(path: Path) -> str | None:
    try:
        return file_digest(path) if path.is_file() else None
    except OSError:
        return None


def _import(
    source: Path, described: Mapping[str, object], scratch: Path, *, has_routines: bool
) -> dict[str, str | None]:
    """Leaves stamped MLIR in `scratch`, and returns the digests of the data files that went into it."""
    (scratch / "signatures.json").write_text(json.dumps(described))
    # -P keeps a user's own onnx.py, in the current folder, from being imported.
    command = [sys.executable, "-P", "-m", "boardrun.compiler.importer", str(source), str(scratch)]
    if has_routines:
        command.append("--routines")
    run_tool(command, f"cannot import {source}", scratch)
    return dict(json.loads((scratch / "data-digests.json").read_bytes()))


def _compile(source: Path, flags: Sequence[str], scratch: Path) -> Path:
    compiled = scratch / "module.vmfb"
    command = [str(compiler_path()), str(scratch / "module.mlirbc"), *flags, "-o", str(compiled)]
    try:
        run_tool(command, f"cannot compile {source}", scratch)
    except ModelError as error:
        if reason := explain_missing(str(error)):
            raise ModelError(f"cannot compile {source}: {reason}") from None
        raise
    if not compiled.exists():
        raise ModelError(f"the compiler made no module of {source}; check the compile flags")
    with compiled.open("rb") as file:
        vmfb.read_module(file)  # holds each stamp against what the compiler itself declares
    return compiled
