"""Loading a module: sending the files that the device lacks, and no others."""

import hashlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from boardrun.client.calls import LoadedModel
from boardrun.client.measurements import Origin
from boardrun.client.model_file import PathLike, check_fits, open_content, prepare, with_remedy
from boardrun.client.source import Source
from boardrun.compiler.parameters import check_parameters
from boardrun.compiler.shapes import Calls
from boardrun.tensors.dimensions import dynamic_dimensions
from boardrun.transport.session import Session
from boardrun.util import progress
from boardrun.util.digests import open_file_digest
from boardrun.util.notices import log
from boardrun_proto import frames, vmfb, wire
from boardrun_proto import messages as pb
from boardrun_proto.errors import InputError, ModelError
from boardrun_proto.text import format_bytes


def load_model(
    session: Session,
    model: PathLike | bytes,
    *,
    signature: PathLike | None = None,
    parameters: Mapping[str, PathLike] | None = None,
    threads: int = 1,
    compile_flags: Sequence[str] | None = None,
    check_target: bool = True,
    verify: bool = True,
    dims: Mapping[str, int] | None = None,
    calls: Calls | None = None,
) -> LoadedModel:
    """See `Device.load`, and `prepare` for `calls`."""
    info = session.info
    if not isinstance(threads, int) or not 1 <= threads <= info.limits["max_threads"]:
        raise InputError(f"threads: expected a whole number from 1 to {info.limits['max_threads']}, got {threads!r}")
    if not isinstance(parameters, Mapping | None):
        raise InputError(f"parameters: expected {{scope: path}}, got {parameters!r}")
    file = prepare(model, info, signature=signature, compile_flags=compile_flags or (), dims=dims, calls=calls)
    check_fits(file, info, check_target=check_target)
    paths = {scope: Path(path) for scope, path in (parameters or {}).items()}
    check_parameters(file.module, paths)
    with ExitStack() as opened, with_remedy(file.name, info):
        streams = [opened.enter_context(open_content(content)) for content in (file.content, *paths.values())]
        files = _describe(file.name, streams, info.limits["max_store_bytes"])
        handle = session.new_model()
        find = pb.Operation(find_files=pb.FindFiles(files=files))
        load = pb.LoadModel(
            model=handle.number,
            module=files[0],
            parameters=dict(zip(paths, files[1:], strict=True)),
            signatures={name: wire.encode_signature(f.signature) for name, f in file.module.functions.items()},
            threads=threads,
            skip_target_check=not check_target,
        )
        # One round trip, if the device has the files already.
        batch = session.stream.submit([find, pb.Operation(load_model=load)])
        try:
            batch.wait()
        except ModelError:
            missing = batch.results[0].missing_files.files if batch.results else ()
            if not missing:
                raise
            if files[0] in missing:
                vmfb.read_module(streams[0], verify=True)
            sources = [(streams[files.index(wanted)], wanted.size) for wanted in missing]
            total = sum(wanted.size for wanted in missing)
            with progress.step(f"sending {Path(file.name).name} ({format_bytes(total)})", total) as advance:
                puts = [pb.Operation(put_file=pb.PutFile(file=wanted)) for wanted in missing]
                batch = session.stream.submit(
                    [find, *puts, pb.Operation(load_model=load)], _pieces(sources, advance)
                ).wait()
    for warning in batch.results[-1].loaded_model.warnings:
        log.warning("%s: %s", file.name, warning)
    if file.fallback_note:
        log.warning("%s: %s", file.name, file.fallback_note)
    origin = Origin(
        info, Path(file.name).name, files[0].sha256, file.compile_flags, threads, file.footprint, file.fallback_note
    )
    source = None
    if file.source_digests:
        functions = [file.module.functions[name] for name in file.chosen.shapes or file.module.functions]
        source = Source(
            name=file.name,
            path=Path(file.name).absolute(),
            digests=file.source_digests,
            compile_flags=tuple(compile_flags or ()),
            parameters={scope: path.absolute() for scope, path in paths.items()},
            threads=threads,
            check_target=check_target,
            signatures=file.signatures,
            shapes=file.chosen.shapes,
            dims=file.chosen.dims,
            is_dynamic=any(dynamic_dimensions(function.signature) for function in functions),
        )
    return LoadedModel(handle, file.module, origin, source, bool(verify))


def _describe(name: str, streams: Sequence[BinaryIO], limit: int) -> list[pb.File]:
    sizes = [stream.seek(0, 2) for stream in streams]
    if max(sizes) > limit:
        raise ModelError(
            f"{name} needs {format_bytes(sum(sizes))}, but the device's store holds {format_bytes(limit)}; "
            "raise the agent's --store-limit"
        )
    digests = (
        hashlib.sha256(stream.getvalue()).hexdigest() if isinstance(stream, io.BytesIO) else open_file_digest(stream)
        for stream in streams
    )
    return [pb.File(sha256=digest, size=size) for digest, size in zip(digests, sizes, strict=True)]


def _pieces(sources: Sequence[tuple[BinaryIO, int]], advance: Callable[[int], None]) -> Iterator[bytes]:
    """Yields exactly the announced sizes. A file that changes meanwhile fails the agent's hash check."""
    for stream, size in sources:
        for start in range(0, size, frames.FRAME_BYTES):
            length = min(frames.FRAME_BYTES, size - start)
            try:
                stream.seek(start)
                piece = stream.read(length)
            except (OSError, ValueError):  # unreadable, or closed by a caller who gave up
                piece = b""
            yield piece.ljust(length, b"\0")
            advance(length)
