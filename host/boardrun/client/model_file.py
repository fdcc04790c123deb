"""From what a user calls a model to a .vmfb for one device. Nothing here queues for the device."""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

from boardrun.compiler import build, flags
from boardrun.compiler.dependencies import source_digests
from boardrun.compiler.footprints import read_footprint
from boardrun.compiler.shapes import Calls, Chosen, choose_shapes
from boardrun.compiler.sources import is_source
from boardrun.compiler.subprocesses import CompilerRefusedError
from boardrun.formats.table import Shapes
from boardrun.results.footprint import Footprint
from boardrun.transport.device_info import DeviceInfo
from boardrun.util.notices import log
from boardrun_proto import vmfb
from boardrun_proto.errors import InputError, ModelError, OtherIreeReleaseError, UnfitModuleError
from boardrun_proto.signature import Signature
from boardrun_proto.vmfb.fit import check_fit

_stay_dynamic: set[str] = set()  # a command prepares its model twice, and a failure is slow
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class ModelFile:
    name: str  # as the user gave it
    content: Path | bytes
    module: vmfb.Module  # with the signature file applied
    compile_flags: tuple[str, ...] | None  # unknown for a module that was compiled elsewhere
    source_digests: Sequence[str]  # of what it was compiled from
    footprint: Footprint
    signatures: Mapping[str, Signature]  # of the signature file
    chosen: Chosen
    fallback_note: str  # why it lacks boardrun's defaults, if it does


def open_content(content: Path | bytes) -> BinaryIO:
    if isinstance(content, bytes):
        return io.BytesIO(content)
    try:
        if content.exists() and not content.is_file():
            raise ModelError(f"{content}: expected a regular file")
        return content.open("rb")
    except OSError as error:
        raise ModelError(f"cannot read {content}: {error.strerror}") from None


def prepare(
    model: PathLike | bytes,
    info: DeviceInfo,
    *,
    signature: PathLike | None = None,
    compile_flags: Sequence[str] = (),
    dims: Mapping[str, int] | None = None,
    calls: Calls | None = None,
) -> ModelFile:
    """Compiles a source file, or finds it in the cache, and reads the module's header.

    With `calls`, the shapes are only a wish: a model that cannot have them stays dynamic.
    """
    if not isinstance(model, str | os.PathLike | bytes | bytearray | memoryview):
        raise InputError(f"expected a model's path or a module's bytes, got {type(model).__name__}")
    if not isinstance(signature, str | os.PathLike | None):
        raise InputError(f"signature: expected the path of a JSON file, got {type(signature).__name__}")
    if isinstance(compile_flags, str):
        raise InputError(f"compile_flags: expected a list of flags, got the string {compile_flags!r}")
    content = Path(model) if isinstance(model, str | os.PathLike) else bytes(model)
    name = str(content) if isinstance(content, Path) else "the given bytes"
    signatures = {}
    used_flags = None
    digests = []
    chosen = Chosen({}, {})
    fallback_note = ""
    if signature is not None:
        from boardrun.formats.signature_file import read_signature_file  # pydantic is slow to import

        signatures = read_signature_file(Path(signature))
    if isinstance(content, Path) and is_source(content):
        source, compile_for = content, partial(build.compile_model, content, info.target, compile_flags)
        if dims is not None or calls:
            limit = info.limits["max_tensor_bytes"]
            chosen = choose_shapes(source, signatures, {} if dims is None else dims, calls or {}, limit)
        if calls and chosen.shapes:
            content, chosen = _fixed_or_dynamic(partial(compile_for, signatures or None), chosen, name)
        else:
            content = compile_for(signatures or None, chosen.shapes)
        digests = source_digests(source)
        used_flags = build.used_flags(content)
        fallback_note = build.fallback_note(content)
    elif compile_flags:
        raise InputError(f"{name} is compiled already, so compile flags would have no effect; load its source")
    elif dims and not calls:
        raise InputError(f"{name} is compiled already, so dims would have no effect; load its source")
    with with_remedy(name, info), open_content(content) as stream:
        module = vmfb.read_module(stream).described_by(signatures)
        footprint = read_footprint(stream, module)
        return ModelFile(name, content, module, used_flags, digests, footprint, signatures, chosen, fallback_note)


def _fixed_or_dynamic(compile_for: Callable[[Shapes, bool], Path], chosen: Chosen, name: str) -> tuple[Path, Chosen]:
    key = repr((compile_for, chosen, source_digests(Path(name))))
    if key in _stay_dynamic:
        return compile_for({}, False), Chosen({}, {})
    try:
        return compile_for(chosen.shapes, True), chosen
    except CompilerRefusedError as error:
        try:
            compiled = compile_for({}, False)
        except CompilerRefusedError:
            raise error from None
        _stay_dynamic.add(key)
        sizes = ", ".join(f"{key}={size}" for key, size in chosen.dims.items())
        log.warning("%s does not compile for %s, so its sizes stay dynamic, which can cost much more", name, sizes)
        return compiled, Chosen({}, {})


def source_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Of the keywords of a load, those of `prepare`."""
    return {name: options[name] for name in ("signature", "compile_flags", "dims", "calls") if name in options}


def check_fits(file: ModelFile, info: DeviceInfo, *, check_target: bool = True) -> list[str]:
    """The agent's own check, made before an upload. Returns its warnings."""
    with with_remedy(file.name, info):
        return check_fit(file.module, info, check_target=check_target)


@contextmanager
def with_remedy(name: str, info: DeviceInfo) -> Iterator[None]:
    try:
        yield
    except UnfitModuleError as error:
        if isinstance(error, OtherIreeReleaseError) and is_source(
            Path(name)
        ):  # compiling it again would change nothing
            words, command = flags.match_runtime(info.engine, compiler := version("iree-base-compiler"))
            raise ModelError(
                f"{name}: {error}. This host compiled it with IREE {compiler}", remedy=words, command=command
            ) from None
        raise flags.unfit_module(info.target, info.versions, f"{name}: {error}") from None
