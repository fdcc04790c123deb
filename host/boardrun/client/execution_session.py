"""The interface of TVM's Hexagon launcher."""

from collections.abc import Sequence
from typing import Any

from boardrun.client import inputs
from boardrun.client.calls import LoadedModel, SentCall
from boardrun.client.loading import load_model
from boardrun.client.memory import DeviceMemory, DeviceTensor, allocate, as_tensor, number_in
from boardrun.client.model_file import PathLike
from boardrun.links.endpoint import Caller
from boardrun.results.result import Result
from boardrun.tensors import arrays
from boardrun.tensors.arrays import Array
from boardrun.transport.connecting import open_session
from boardrun.util.closable import Closable
from boardrun_proto import messages as pb
from boardrun_proto import signature as signatures
from boardrun_proto import wire
from boardrun_proto.errors import InputError, ModelError
from boardrun_proto.signature import Signature


class ExecutionSession(Closable):
    """Holds a device and one model at a time, until it is closed. It takes the arguments of `connect`.

    Inputs travel with the next `run`, and its outputs come back with it: one round trip for all three.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        wait: float | None = None,
        token: str | None = None,
        ca: PathLike | None = None,
    ) -> None:
        self._session = open_session(address, Caller(token, ca, inputs.seconds("wait", wait)))
        self._loaded: tuple[LoadedModel, Signature] | None = None
        self._unsent: dict[int, tuple[pb.Input, bytes]] = {}
        self._on_device: dict[int, DeviceTensor] = {}  # keeps the memory of set inputs from being collected
        self._unchecked: dict[int, inputs.Input] = {}  # the inputs, if runs are checked
        self.result: Result | None = None
        """The last run, with the labels of its count. None if it failed."""

    def close(self) -> None:
        self._session.close()

    def load_model(
        self,
        path: PathLike | bytes,
        model_json: PathLike | None = None,
        *,
        function: str | None = None,
        **options: Any,
    ) -> None:
        """Replaces the loaded model. `model_json` is a signature file, and `options` are those of `Device.load`."""
        model = load_model(self._session, path, signature=model_json, **options)
        signature = model.module.function(function).signature
        signatures.check_callable(signature)
        self.unload_model()
        self._loaded = model, signature

    def unload_model(self) -> None:
        """Forgets the model, its inputs and its outputs. Memory from `alloc_mem` stays."""
        if self._loaded:
            self._loaded[0].handle.release()
        self._loaded, self._unsent, self._on_device, self._unchecked, self.result = None, {}, {}, {}, None

    def alloc_mem(self, size: int, align: int = 64) -> DeviceMemory:
        """Allocates zeroed device memory, with `write(data, offset=0)` and `read(size=None, offset=0)`."""
        return allocate(self._session, size, align)

    def free_mem(self, memory: DeviceMemory) -> None:
        if not isinstance(memory, DeviceMemory):
            raise InputError(f"expected memory from alloc_mem, got {type(memory).__name__}")
        number_in(self._session, memory)
        memory.free()

    def set_input(self, index: int | str, value: Any, *, shape: Sequence[int] | None = None, dtype: Any = None) -> None:
        """Sets an input, by position or name, for every later run.

        An array is copied now. Device memory, which needs `shape` and `dtype`, is read at each run.
        """
        model, signature = self._model()
        index = inputs.index_of(signature, index)
        if isinstance(value, DeviceMemory) and shape is not None and dtype is not None:
            value = as_tensor(value, shape, dtype)
        elif isinstance(value, DeviceMemory) or shape is not None or dtype is not None:
            raise InputError(
                f"{signatures.describe_input(signature, index)}: device memory, and only that, needs shape= and dtype="
            )
        converted = inputs.convert(signature, index, value, self._session)
        type_ = inputs.checked_type(signature, index, converted.dtype, converted.shape)
        message = pb.Input(tensor=wire.encode_tensor(type_))
        signatures.check_input(signature, index, type_, {})
        self._session.check_size(signatures.describe_input(signature, index), type_.byte_size)
        if isinstance(converted, DeviceTensor):
            message.memory = number_in(self._session, converted)
            self._unsent[index], self._on_device[index] = (message, b""), converted
        else:
            self._unsent[index] = message, bytes(arrays.to_bytes(converted))
            self._on_device.pop(index, None)
            converted = arrays.from_bytes(self._unsent[index][1], type_)
        if model.first_calls.is_on:
            self._unchecked[index] = converted

    def run(self, *, timeout: float | None = None) -> tuple[int | None, float]:
        """Runs the model, and returns its cycles and microseconds. `result` says what kind of count it is.

        The cycles are None unless they were counted. An estimate from time is only in `result`.
        """
        model, signature = self._model()
        self.result = None
        for index, tensor in self._on_device.items():
            inputs.convert(signature, index, tensor, self._session)  # it may have been freed since
        sets = [
            pb.Operation(
                set_input=pb.SetInput(model=model.number(), function=signature.name, index=index, input=message)
            )
            for index, (message, _) in self._unsent.items()
        ]
        call, _ = model.prepare(signature.name, None, timeout)
        if call.lost_writes:
            raise model.lost_writes_error(call)
        check = None
        if len(self._unchecked) == len(signature.inputs):
            check = model.first_calls.begin(signature, [value for _, value in sorted(self._unchecked.items())])
        batch = self._session.stream.submit([*sets, *call.operations], [data for _, data in self._unsent.values()])
        result = self.result = SentCall(call, batch, check=check).result()
        self._unsent = {}
        pcycles = None if result.cycle_source == "estimated" else result.cycles
        return pcycles, result.usecs

    def get_num_outputs(self) -> int:
        return len(self._model()[1].outputs)

    def get_output(self, index: int) -> Array:
        """A copy of one output of the last run."""
        count = self.get_num_outputs()
        if self.result is None:
            raise InputError("there are no outputs: the model has not run, or its last run failed")
        if index not in range(count):
            raise InputError(f"expected an output index below {count}, got {index!r}")
        output: Array = self.result.outputs[index].copy()
        return output

    def _model(self) -> tuple[LoadedModel, Signature]:
        if self._loaded is None:
            raise ModelError("no model is loaded; call load_model first")
        return self._loaded
