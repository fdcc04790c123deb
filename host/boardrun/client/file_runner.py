"""Runs the files that a verification makes of a model's parts."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from boardrun.client import model_file
from boardrun.client.calls import LoadedModel
from boardrun.client.loading import load_model
from boardrun.client.source import Source
from boardrun.compiler.shapes import calls_of
from boardrun.formats.sequences import Calls
from boardrun.tensors.arrays import Array, numpy_dtype
from boardrun.transport.session import Session
from boardrun.util.closable import Closable
from boardrun_proto import dtypes
from boardrun_proto import messages as pb
from boardrun_proto.signature import Signature


class FileRunner(Closable):
    """A RunFile that loads each file as `like` was. It owns the last one, which the next sample may need."""

    def __init__(self, session: Callable[[], Session], like: Source, timeout: float | None) -> None:
        self._session = session
        self._like = like
        self._timeout = timeout
        self._loaded: LoadedModel | None = None
        self._loaded_for: object = None

    def __call__(self, path: Path, function: str | None, calls: Calls) -> Calls:
        shapes = [array.shape for array in calls[0]]
        if not self._loaded or self._loaded_for != (path, shapes):
            self.close()  # first, since a small core may have no room for both
            self._loaded = self._load(path, function, shapes)
            self._loaded_for = path, shapes
        elif self._loaded.first_calls.keeps_state:
            reset = pb.Operation(reset_model=pb.ResetModel(model=self._loaded.number()))
            self._session().stream.submit([reset], ()).wait()
        loaded = self._loaded
        signature = loaded.module.function(function).signature
        return [loaded.send(function, _as_declared(each, signature), self._timeout).result().outputs for each in calls]

    def close(self) -> None:
        if self._loaded:
            self._loaded.handle.release()
        self._loaded = None

    def _load(self, path: Path, function: str | None, shapes: Sequence[tuple[int, ...]]) -> LoadedModel:
        like = self._like
        options: dict[str, Any] = {"compile_flags": like.compile_flags}
        if like.shapes and path == like.path:
            options["calls"] = calls_of(like.shapes)
        elif like.shapes and not like.is_dynamic:
            options["calls"] = calls_of({function: shapes})
        module = model_file.prepare(path, self._session().info, **options).module
        options |= {"threads": like.threads, "check_target": like.check_target}
        parameters = like.parameters if "io_parameters" in module.dependencies else None  # a part may use none
        return load_model(self._session(), path, parameters=parameters, verify=False, **options)


def _as_declared(inputs: Sequence[Array], signature: Signature) -> list[Array]:
    """A signature file, which describes only the whole model, may have made an integer unsigned."""
    declared = (argument.dtype for argument in signature.inputs)
    return [
        array.view(numpy_dtype(dtype)) if dtype and dtypes.same_storage(dtype, array.dtype.name) else array
        for array, dtype in zip(inputs, declared, strict=True)
    ]
