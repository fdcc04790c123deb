"""A module that is loaded on a device."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from boardrun.client import measurements
from boardrun.client.handles import Handle
from boardrun.client.inputs import Description, Input, bind, describe, seconds
from boardrun.client.measurements import Origin, decode_profile, decode_result
from boardrun.client.memory import DeviceTensor
from boardrun.client.stream import Batch, Prepared
from boardrun.results.benchmark import Benchmark
from boardrun.results.profile import Profile
from boardrun.results.result import Result
from boardrun.tensors import arrays
from boardrun.tensors.seeded import seeded_inputs
from boardrun_proto import messages as pb
from boardrun_proto import wire
from boardrun_proto.errors import InputError, ModelError
from boardrun_proto.signature import Signature, check_callable, check_inputs, choose_function

# What run_many keeps in flight: enough calls to hide a slow link, in bounded memory.
_WINDOW_CALLS = 32
_WINDOW_BYTES = 32 << 20


class Call(NamedTuple):
    """A run that has been sent."""

    batch: Batch
    run_index: int
    kept: Sequence[Handle] | None = None
    input_bytes: int = 0
    inputs: Sequence[Description] = ()

    def result(self) -> Result:
        run = self.batch.wait().results[self.run_index].run
        types = map(wire.decode_tensor, run.outputs)
        if self.kept is not None:
            return decode_result(list(map(DeviceTensor, self.kept, types)), run.counts)
        return decode_result(list(map(arrays.from_bytes, self.batch.data[self.run_index + 1 :], types)), run.counts)


class Model:
    """A loaded module with its globals, from `Device.load`. Owns a process on the device until closed."""

    def __init__(self, handle: Handle, loaded: pb.LoadedModel, origin: Origin, file_name: str) -> None:
        self._handle, self._name, self._origin, self._file_name = handle, loaded.name, origin, file_name
        self._last: tuple[object, Prepared | None] = None, None
        self.functions: Mapping[str, Signature] = {
            name: wire.decode_signature(name, loaded.functions[name]) for name in sorted(loaded.functions)
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Model({'; '.join(map(str, self.functions.values()))})"

    def signature(self, function: str | None = None) -> Signature:
        """The signature of "main" or "module.main"; by default, of the only function or of `main`."""
        return self.functions[choose_function(self.functions, self._name, function)]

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
        """
        signature = self.signature(function)
        return self._finish(signature.name, self._send(signature, inputs, timeout, keep_outputs))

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
        signature = self.signature(function)
        send = partial(self._send, signature, timeout=timeout, keep_outputs=keep_outputs, copy=True)
        try:
            yield from map(partial(self._finish, signature.name), _pipelined(send, inputs))
        except KeyboardInterrupt:
            self._handle.owner.stream.cancel_own()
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
        """Repeats a call on the device, with the same inputs each time.

        Without inputs it makes seeded ones, whose dynamic dimensions come from `dims`. Without `runs`, it
        makes 10, and more until a second has passed. `max_seconds` caps the whole, and `timeout` each call.
        Before each call, `cooldown` pauses for that many seconds and `cold` empties the data caches.
        `cpus` pins the work to those cores, and `events` names further perf events to count.
        """
        request = measurements.encode_options(
            runs, warmup, max_seconds, cooldown, cold, cpus, events, self._origin.info
        )
        call, payloads = self._measured_call(function, inputs, dims, timeout)
        request.call.CopyFrom(call)
        batch = self._handle.owner.stream.submit([pb.Operation(benchmark=request)], payloads).wait()
        benchmark = measurements.decode_benchmark(request, batch.results[0].benchmark, batch.data[0], self._origin)
        if observer := self._handle.owner.observer:
            observer(self, call.function, benchmark.conditions.inputs, benchmark)
        return benchmark

    def profile(
        self,
        *inputs: Any,
        function: str | None = None,
        dims: Mapping[str, int] | None = None,
        timeout: float | None = None,
    ) -> Profile:
        """Finds what each kernel of a call costs. Inputs are as for `benchmark`."""
        call, payloads = self._measured_call(function, inputs, dims, timeout)
        batch = self._handle.owner.stream.submit([pb.Operation(profile=pb.Profile(call=call))], payloads).wait()
        return decode_profile(call.function, batch.results[0].profile, batch.data[0])

    def reset(self) -> None:
        """Returns the module's globals to their first values."""
        self._handle.owner.stream.submit([pb.Operation(reset_model=pb.ResetModel(model=self._number()))]).wait()

    def close(self) -> None:
        """Unloads the model. Closing it again does nothing."""
        self._handle.release()

    def _finish(self, function: str, call: Call) -> Result:
        result = call.result()
        if observer := self._handle.owner.observer:
            observer(self, function, [str(given.type) for given in call.inputs], result)
        return result

    def _number(self) -> int:
        if not self._handle.is_live:
            raise ModelError("the model is closed; load it again")
        return self._handle.number

    def _send(
        self, signature: Signature, given: Sequence[Any], timeout: float | None, keep_outputs: bool, copy: bool = False
    ) -> Call:
        handles = self._handle.owner
        inputs = bind(signature, given, handles)
        descriptions = [describe(value) for value in inputs]
        kept = [handles.new_memory() for _ in signature.outputs] if keep_outputs else None
        # A call like the last one needs neither its checks nor its messages again.
        key, (last_key, prepared) = (self._number(), signature.name, descriptions, timeout, kept), self._last
        if key != last_key or prepared is None:
            self._check(signature, descriptions)
            prepared = handles.stream.prepare(self._operations(signature, descriptions, timeout, kept))
            if kept is None:
                self._last = key, prepared
        payloads = _payloads(inputs)
        return Call(
            handles.stream.submit(prepared, payloads, copy=copy), 0, kept, sum(map(len, payloads)), descriptions
        )

    def _measured_call(
        self, function: str | None, given: Sequence[Any], dims: Mapping[str, int] | None, timeout: float | None
    ) -> tuple[pb.Run, list[memoryview]]:
        signature, handles = self.signature(function), self._handle.owner
        if given and dims:
            raise InputError("dims: expected none, since inputs were given")
        inputs = bind(
            signature,
            given or seeded_inputs(signature, dims or {}, self._origin.info.limits["max_tensor_bytes"]),
            handles,
        )
        descriptions = [describe(value) for value in inputs]
        self._check(signature, descriptions)
        return self._operations(signature, descriptions, timeout, None)[0].run, _payloads(inputs)

    def _check(self, signature: Signature, inputs: Sequence[Description]) -> None:
        check_callable(signature)
        check_inputs(signature, [given.type for given in inputs])
        self._handle.owner.check_size(f"the inputs of {signature.name}", sum(given.type.byte_size for given in inputs))

    def _operations(
        self, signature: Signature, inputs: Sequence[Description], timeout: float | None, kept: Sequence[Handle] | None
    ) -> list[pb.Operation]:
        """A run, and the fetching or keeping of its outputs."""
        timeout = seconds("timeout", timeout)
        model, messages = self._number(), [given.encode() for given in inputs]
        operations = [
            pb.Operation(run=pb.Run(model=model, function=signature.name, inputs=messages, timeout_seconds=timeout))
        ]
        for index in range(len(signature.outputs)):
            if kept:
                keep = pb.KeepOutput(model=model, index=index, memory=kept[index].number)
                operations.append(pb.Operation(keep_output=keep))
            else:
                operations.append(pb.Operation(get_output=pb.GetOutput(model=model, index=index)))
        return operations


def _payloads(inputs: Sequence[Input]) -> list[memoryview]:
    return [arrays.to_bytes(value) for value in inputs if not isinstance(value, DeviceTensor)]


def _pipelined(send: Callable[[Sequence[Any]], Call], inputs: Iterable[Any]) -> Iterator[Call]:
    window: deque[Call] = deque()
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
            len(window) > 1 and sum(call.input_bytes + output_bytes for call in window) > _WINDOW_BYTES
        ):
            output_bytes = sum(data.size for data in window[0].batch.wait().data)
            yield window[0]
            window.popleft()
    while window:
        yield window[0]
        window.popleft()
    if failure:
        raise failure
