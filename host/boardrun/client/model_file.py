"""From what a user calls a model to a .vmfb for one device. Nothing here queues for the device."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from boardrun.client.device_info import DeviceInfo
from boardrun.compiler import build, flags
from boardrun.compiler.dependencies import source_digests
from boardrun_proto import vmfb
from boardrun_proto.errors import InputError, ModelError, UnfitModuleError
from boardrun_proto.vmfb.fit import check_fit

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class ModelFile:
    name: str  # as the user gave it
    content: Path | bytes
    module: vmfb.Module  # with the signature file applied
    compile_flags: tuple[str, ...] | None  # unknown for a module that was compiled elsewhere
    source_digests: Sequence[str]  # of what it was compiled from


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
) -> ModelFile:
    """Compiles a source file, or finds it in the cache, and reads the module's header."""
    if not isinstance(model, str | os.PathLike | bytes | bytearray | memoryview):
        raise InputError(f"expected a model's path or a module's bytes, got {type(model).__name__}")
    if not isinstance(signature, str | os.PathLike | None):
        raise InputError(f"signature: expected the path of a JSON file, got {type(signature).__name__}")
    if isinstance(compile_flags, str):
        raise InputError(f"compile_flags: expected a list of flags, got the string {compile_flags!r}")
    content = Path(model) if isinstance(model, str | os.PathLike) else bytes(model)
    name = str(content) if isinstance(content, Path) else "the given bytes"
    signatures, used_flags, digests = {}, None, []
    if signature is not None:
        from boardrun.compiler.signature_file import read_signature_file  # pydantic is slow to import

        signatures = read_signature_file(Path(signature))
    if isinstance(content, Path) and build.is_source(content):
        source, content = content, build.compile_model(content, info.compile_flags, compile_flags, signatures or None)
        digests = source_digests(source)
        used_flags = tuple(build.merge_flags(info.compile_flags, compile_flags))
    elif compile_flags:
        raise InputError(f"{name} is compiled already, so compile flags would have no effect; load its source")
    with with_remedy(name, info), open_content(content) as stream:
        return ModelFile(name, content, vmfb.read_module(stream).described_by(signatures), used_flags, digests)


def check_fits(file: ModelFile, info: DeviceInfo, *, check_target: bool = True) -> list[str]:
    """The agent's own check, made before an upload. Returns its warnings."""
    with with_remedy(file.name, info):
        return check_fit(file.module, info, check_features=check_target)


@contextmanager
def with_remedy(name: str, info: DeviceInfo) -> Iterator[None]:
    try:
        yield
    except UnfitModuleError as error:
        raise ModelError(f"{name}: {error}. {flags.remedy(info.compile_flags, info.versions)}") from None
