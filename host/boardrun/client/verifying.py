"""Gives a verification what it needs: a loaded model, and ways to run other files on its device and on this host."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from boardrun.client import inputs, model_file
from boardrun.client.calls import LoadedModel
from boardrun.client.connecting import open_session
from boardrun.client.loading import load_model
from boardrun.client.session import Session
from boardrun.client.shapes import calls_of
from boardrun.client.source import Source
from boardrun.compiler.build import checked_flags
from boardrun.links.endpoint import Caller
from boardrun.results.verification import Verification
from boardrun.tensors.arrays import Array, numpy_dtype
from boardrun.tensors.datasets import Sample
from boardrun.verification import verifying
from boardrun.verification.reference import NoReferenceError, open_reference
from boardrun.verification.samples import seeded_samples
from boardrun.verification.verifying import Request, Subject
from boardrun_proto import dtypes
from boardrun_proto.errors import ConnectError, InputError, ModelError

# No optional instruction, no vector wider than a number, and none of IREE's own hand-written kernels.
_PLAIN_FLAGS = (
    *("--iree-llvmcpu-target-cpu-features=", "--iree-llvmcpu-target-vector-width-in-bytes=8"),
    *("--iree-llvmcpu-enable-ukernels=none", "--iree-opt-level=O0"),
)


def given_sample(
    loaded: LoadedModel, function: str | None, given: Sequence[Any], dims: Mapping[str, int] | None
) -> list[Sample] | None:
    """None if there are no inputs, so that they are to be seeded."""
    if not given:
        return None
    if loaded.open_dims(dims):
        raise InputError("dims: expected none, since inputs were given")
    call, _ = loaded.prepare(function, given, None)
    return [Sample("the given input", inputs.as_arrays(inputs.bind(call.signature, given, loaded.session)))]


def verify_model(
    loaded: LoadedModel,
    function_name: str | None,
    samples: Iterable[Sample] | None,
    request: Request,
    *,
    dims: Mapping[str, int] | None = None,
    timeout: float | None = None,
) -> Verification:
    loaded.number()
    function, source, session = loaded.module.function(function_name), loaded.source, loaded.session
    signature = function.signature
    if source is None:
        note = "a compiled module has no reference; verify the .onnx, .tflite or .mlir file that it was made from"
        return Verification(None, None, note=note)

    def call(given: Sequence[Array]) -> list[Array]:
        if loaded.first_calls.keeps_state:  # both sides start afresh, and the caller's state stays
            return run(source.path, signature.name, given)
        return loaded.send(signature.name, given, timeout, is_checked=False).result().outputs

    run = partial(_run_file, lambda: session, source, timeout)
    with _local_session() as local:
        flags = checked_flags(source.compile_flags)
        portable = [flag for flag in flags if "iree-llvmcpu-target-" not in flag]
        needed = [flag for flag in flags if flag.lstrip("-").startswith("iree-input-")]
        on_local = partial(_run_file, local, replace(source, compile_flags=portable), timeout)
        plainly = partial(
            _run_file, local, replace(source, compile_flags=[*needed, *_PLAIN_FLAGS], threads=1, shapes={}), timeout
        )
        subject = Subject(signature, call, run, None if session.address.scheme == "local" else on_local)
        try:
            source.check_unchanged()
            with open_reference(source.path, signature.name, plainly) as reference:
                if samples is None:
                    most, request = session.info.limits["max_tensor_bytes"], replace(request, is_seeded=True)
                    samples = seeded_samples(signature, reference.graph, loaded.open_dims(dims), most)
                return verifying.verify(subject, reference, samples, request)
        except NoReferenceError as reason:
            return Verification(None, None, note=str(reason))


@contextmanager
def _local_session() -> Iterator[Callable[[], Session]]:
    """It is opened at the first need."""

    @cache
    def session() -> Session:
        try:
            return owned.enter_context(open_session("local", Caller()))
        except ConnectError as error:
            raise ModelError(str(error)) from None

    with ExitStack() as owned:
        yield session


def _run_file(
    session: Callable[[], Session],
    like: Source,
    timeout: float | None,
    path: Path,
    function: str | None,
    given: Sequence[Array],
) -> list[Array]:
    options: dict[str, Any] = {"compile_flags": like.compile_flags}
    if like.shapes and path == like.path:
        options["calls"] = calls_of(like.shapes)
    elif like.shapes and not like.is_dynamic:
        options["calls"] = calls_of({function: [array.shape for array in given]})
    module = model_file.prepare(path, session().info, **options).module
    options |= {"threads": like.threads, "check_target": like.check_target}
    parameters = like.parameters if "io_parameters" in module.dependencies else None  # a part may use none
    loaded = load_model(session(), path, parameters=parameters, verify=False, **options)
    try:
        # A signature file, which describes only the whole model, may have made an integer unsigned.
        declared = (argument.dtype for argument in module.function(function).signature.inputs)
        given = [
            array.view(numpy_dtype(dtype)) if dtype and dtypes.same_storage(dtype, array.dtype.name) else array
            for array, dtype in zip(given, declared, strict=True)
        ]
        return loaded.send(function, given, timeout).result().outputs
    finally:
        loaded.handle.release()
