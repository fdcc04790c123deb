"""Gives a verification what it needs: a loaded model, and ways to run other files on its device and on this host."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from boardrun.client import inputs
from boardrun.client.calls import LoadedModel
from boardrun.client.file_runner import FileRunner
from boardrun.compiler.build import checked_flags
from boardrun.formats.sequences import Calls
from boardrun.formats.table import listed_suffixes
from boardrun.links.endpoint import Caller
from boardrun.results.verification import Verification
from boardrun.tensors.datasets import Sample
from boardrun.transport.connecting import open_session
from boardrun.transport.session import Session
from boardrun.util.limits import ToolStoppedError
from boardrun.verification import verifying
from boardrun.verification.judging import Subject
from boardrun.verification.process import NoReferenceError
from boardrun.verification.reference import open_reference
from boardrun.verification.samples import seeded_samples
from boardrun.verification.verifying import Request
from boardrun_proto.errors import ConnectError, InputError, ModelError
from boardrun_proto.vmfb.stamps import SEEDS_STAMP, STATELESS_STAMP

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
        note = f"a compiled module has no reference; verify the {listed_suffixes()} file that it was made from"
        return Verification(None, None, note=note)

    def call(calls: Calls) -> Calls:
        if loaded.first_calls.keeps_state:  # both sides start afresh, and the caller's state stays
            return run(source.path, signature.name, calls)
        return [loaded.send(signature.name, each, timeout, is_checked=False).result().outputs for each in calls]

    flags = checked_flags(source.compile_flags)
    portable = replace(source, compile_flags=[flag for flag in flags if "iree-llvmcpu-target-" not in flag])
    needed = [flag for flag in flags if flag.lstrip("-").startswith("iree-input-")]
    plain = replace(source, compile_flags=[*needed, *_PLAIN_FLAGS], threads=1, shapes={})
    keeps_state = function.reflection.get(STATELESS_STAMP) != "true"
    with (
        _local_session() as local,
        FileRunner(lambda: session, source, timeout) as run,
        FileRunner(local, portable, timeout) as on_local,
        FileRunner(local, plain, timeout) as plainly,
    ):
        subject = Subject(signature, keeps_state, call, run, None if session.address.scheme == "local" else on_local)
        try:
            source.check_unchanged()
            with open_reference(source.path, signature.name, plainly, timeout=timeout) as reference:
                if samples is None:
                    request = replace(request, is_seeded=True)
                    most = session.info.limits["max_tensor_bytes"]
                    limits = function.stamp(SEEDS_STAMP) or ()
                    samples = seeded_samples(signature, reference.graph, loaded.open_dims(dims), most, limits=limits)
                return verifying.verify(subject, reference, samples, request)
        except (NoReferenceError, ToolStoppedError) as reason:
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
