"""A module that is loaded on a device."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from boardrun.client import measurements
from boardrun.client.calls import LoadedModel, SentCall
from boardrun.client.inputs import as_arrays, bind
from boardrun.client.measurements import decode_profile
from boardrun.client.verifying import given_sample, verify_model
from boardrun.results.benchmark import Benchmark
from boardrun.results.profile import Profile
from boardrun.results.result import Result, is_counted_by_kernel
from boardrun.results.verification import Verification
from boardrun.transport.stream import Batch
from boardrun.util.closable import Closable
from boardrun.verification.host_time import host_time
from boardrun.verification.verifying import Request
from boardrun_proto import messages as pb
from boardrun_proto.errors import InputError
from boardrun_proto.signature import Signature

# What run_many keeps in flight: enough calls to hide a slow link, in bounded memory.
_WINDOW_CALLS = 32
_WINDOW_BYTES = 32 << 20


class Model(Closable):
    """A loaded module with its globals, from `Device.load`. Owns a process on the device until closed."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded
        self.functions: Mapping[str, Signature] = {
            name: each.signature for name, each in sorted(loaded.module.functions.items())
        }
        self.footprint = loaded.origin.footprint

    def __repr__(self) -> str:
        return f"Model({'; '.join(map(str, self.functions.values()))})"

    def signature(self, function: str | None = None) -> Signature:
        """The signature of "main" or "module.main"; by default, of the only function or of `main`."""
        return self._loaded.module.function(function).signature

    def run(
        self,
        *inputs: Any,
        function: str | None = None,
        timeout: float | None = None,
        keep_outputs: bool = False,
    ) -> Result:
        """Calls a function, in one round trip.

        Inputs are given in order, or as one dict by name. Each is a DeviceTensor, an array of exactly
        the declared dtype, or a Python number. `timeout` limits the call itself, in seconds.
        `keep_outputs` leaves the outputs on the device, as DeviceTensors.
        An input that the model updates in place must be a mutable DeviceTensor.
        """
        return self._finish(self._loaded.send(function, inputs, timeout, keep_outputs, must_keep_updates=True))

    def run_many(
        self,
        inputs: Iterable[Any],
        *,
        function: str | None = None,
        timeout: float | None = None,
        keep_outputs: bool = False,
    ) -> Iterator[Result]:
        """Yields the result of `run` for each tuple or dict of inputs, in order, without waiting between them.

        It reads ahead, and copies each input as it does. An error comes after the results before it, and
        calls that were already sent still run.
        """
        send = partial(
            self._loaded.send,
            self.signature(function).name,
            timeout=timeout,
            keep_outputs=keep_outputs,
            copy=True,
            must_keep_updates=True,
        )
        try:
            yield from map(self._finish, _pipelined(send, inputs))
        except KeyboardInterrupt:
            self._loaded.session.stream.cancel_own()
            raise

    def benchmark(
        self,
        *inputs: Any,
        function: str | None = None,
        runs: int | None = None,
        warmup: int | None = None,
        max_seconds: float | None = None,
        cooldown: float = 0,
        cold: bool = False,
        cpus: Iterable[int] | None = None,
        events: Iterable[str] | None = None,
        dims: Mapping[str, int] | None = None,
        timeout: float | None = None,
    ) -> Benchmark:
        """Repeats a call on the device, with the same inputs each time. A mutable tensor stays as it is.

        Without inputs it makes seeded ones, whose dynamic dimensions come from `dims` or the .tflite file.
        Without `runs`, it makes 10, and more until a second has passed.
        `max_seconds` caps the whole, and `timeout` each call.
        Before each call, `cooldown` pauses for that many seconds and `cold` empties the data caches.
        `cpus` pins the work to those cores, and `events` names further perf events to count.
        """
        pace: dict[str, Any] = {"runs": runs, "warmup": warmup, "max_seconds": max_seconds, "cooldown": cooldown}
        benchmark = benchmark_quietly(
            self, inputs, function=function, dims=dims, timeout=timeout, cold=cold, cpus=cpus, events=events, **pace
        )
        benchmark = measurements.with_warnings(benchmark, self._loaded.origin.info.cores, runs or 0)
        if observer := self._loaded.session.observer:
            observer(self._loaded.origin, benchmark.function, benchmark.conditions.inputs, benchmark)
        return benchmark

    def profile(
        self,
        *inputs: Any,
        function: str | None = None,
        dims: Mapping[str, int] | None = None,
        timeout: float | None = None,
    ) -> Profile:
        """Finds what each layer and each kernel of a call costs. Inputs are as for `benchmark`."""
        with self._measuring(function, inputs, dims, timeout) as (call, payloads):
            batch = self._submit(payloads, profile=pb.Profile(call=call))
        layers = self._loaded.layers[call.function]
        return decode_profile(call, batch.results[0].profile, batch.data[0], layers, self._loaded.session.info)

    def verify(self, *inputs: Any, function: str | None = None, dims: Mapping[str, int] | None = None) -> Verification:
        """Compares the device's outputs with those of the model's own framework, and finds the first wrong layer.

        Without inputs it makes seeded ones, whose dynamic dimensions may be set by `dims`.
        """
        samples = given_sample(self._loaded, function, inputs, dims)
        return verify_model(self._loaded, function, samples, Request(), dims=dims)

    def reset(self) -> None:
        """Returns the module's globals to their first values. A model that has lost its state then runs again."""
        self._submit(reset_model=pb.ResetModel(model=self._loaded.number()))
        self._loaded.first_calls.note_reset()

    def close(self) -> None:
        """Unloads the model. Closing it again does nothing."""
        self._loaded.handle.release()

    def _finish(self, call: SentCall) -> Result:
        result = call.result()
        if observer := self._loaded.session.observer:
            observer(self._loaded.origin, call.prepared.signature.name, list(map(str, call.prepared.types)), result)
        return result

    @contextmanager
    def _measuring(
        self, function: str | None, given: Sequence[Any], dims: Mapping[str, int] | None, timeout: float | None
    ) -> Iterator[tuple[pb.Run, Sequence[Any]]]:
        """A measurement returns no outputs. So an unchecked model makes one more call, or two first if it has state."""

        def check_once() -> None:
            bound = bind(signature, values, loaded.session)
            if check := first_calls.begin(signature, bound, is_made_up=not given):
                check(loaded.send(function, as_arrays(bound), timeout, is_checked=False).result())

        loaded = self._loaded
        first_calls = loaded.first_calls
        signature = self.signature(function)
        if given and loaded.open_dims(dims):
            raise InputError("dims: expected none, since inputs were given")
        values = given or loaded.seeded_inputs(function, dims)
        call, payloads = loaded.prepare(function, values, timeout)
        if first_calls.keeps_state and first_calls.is_due(signature.name):
            for _ in range(first_calls.least_calls):
                check_once()
            self.reset()
        first_calls.note_unseen_calls()
        with host_time("measurement") if loaded.session.address.is_this_host else nullcontext():
            yield call.operations[0].run, payloads
        if first_calls.is_due(signature.name):
            check_once()

    def _submit(self, payloads: Sequence[Any] = (), **operation: Any) -> Batch:
        return self._loaded.session.stream.submit([pb.Operation(**operation)], payloads).wait()


def loaded_of(model: Model) -> LoadedModel:
    return model._loaded


def run_alone(
    model: Model, inputs: Sequence[Any], *, function: str | None = None, timeout: float | None = None
) -> Result:
    """Makes a call that no later one builds on. Unlike `Model.run`, it lets the model update a copy of an input."""
    return model._finish(model._loaded.send(function, inputs, timeout))


def benchmark_quietly(
    model: Model,
    inputs: Sequence[Any],
    *,
    function: str | None,
    timeout: float | None = None,
    dims: Mapping[str, int] | None = None,
    **options: Any,
) -> Benchmark:
    """As `Model.benchmark`, but its samples and conditions have yet to be searched for warnings."""
    origin = model._loaded.origin
    request = measurements.encode_options(origin.info, **options)
    with model._measuring(function, inputs, dims, timeout) as (call, payloads):
        request.call.CopyFrom(call)
        batch = model._submit(payloads, benchmark=request)
    return measurements.decode_benchmark(
        request, batch.results[0].benchmark, batch.data[0], origin, model.signature(function)
    )


def with_layers(benchmark: Benchmark, model: Model, inputs: Sequence[Any], timeout: float | None) -> Benchmark:
    """On an emulated core, one more call records each layer's cycles, so that a comparison can say which grew."""
    has_layers = model._loaded.layers[benchmark.function].has_layers
    if not (has_layers and is_counted_by_kernel(benchmark.cycle_source, benchmark.cycle_scope)):
        return benchmark
    rows = model.profile(*inputs, function=benchmark.function, timeout=timeout).layers
    cycles = {f"{row.name} ({row.operator})".removesuffix(" ()"): row.cycles for row in rows if row.cycles is not None}
    return replace(benchmark, layer_cycles=cycles)


def _pipelined(send: Callable[[Sequence[Any]], SentCall], inputs: Iterable[Any]) -> Iterator[SentCall]:
    window: deque[SentCall] = deque()
    output_bytes = _WINDOW_BYTES  # until the first result shows their size
    remaining = iter(inputs)
    failure = None
    while True:
        try:
            item = next(remaining)
            given = item if isinstance(item, tuple | list) else (item,)
            window.append(send(given))
        except StopIteration:
            break
        except Exception as error:
            failure = error
            break
        # Two calls are always allowed, so that one is sent while the other runs.
        while len(window) >= _WINDOW_CALLS or (
            len(window) > 1 and sum(call.prepared.input_bytes + output_bytes for call in window) > _WINDOW_BYTES
        ):
            output_bytes = sum(data.size for data in window[0].batch.wait().data)
            yield window.popleft()
    while window:
        yield window.popleft()
    if failure:
        raise failure
