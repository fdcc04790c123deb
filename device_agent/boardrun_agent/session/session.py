"""The operations of one session, and everything that the session holds."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

from boardrun_agent.engines import LoadRequest
from boardrun_agent.session import measurements
from boardrun_agent.session.batches import Answer, Inbox
from boardrun_agent.session.cancelling import Canceller
from boardrun_agent.session.model import Model
from boardrun_agent.storage.store import Store
from boardrun_agent.util import limits, memory
from boardrun_agent.workers.pool import WorkerPool
from boardrun_proto import messages as pb
from boardrun_proto import signature as signatures
from boardrun_proto import vmfb, wire
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError, ModelError
from boardrun_proto.vmfb.fit import check_fit

log = logging.getLogger(__name__)
Held = TypeVar("Held")


class Session:
    """One thread performs the operations. Others may use only `canceller`."""

    def __init__(self, workers: WorkerPool, store: Store, inbox: Inbox) -> None:
        self._workers, self._store, self._inbox = workers, store, inbox
        self._models: dict[int, Model] = {}
        self._memory: dict[int, memoryview] = {}
        self._awaiting_load = ExitStack()  # pins the files that the next LoadModel is likely to name
        self.canceller = Canceller()
        self._last_run: pb.Run | None = None  # the inbox repeats the very message for a repeated batch
        self._last_inputs: list[tuple[TensorType, int]] = []

    def perform(self, kind: str, operation: pb.Operation) -> Answer:
        if self.canceller.has_ended:
            raise InputError("the session has ended")
        method: Callable[[Any], Answer | None] = getattr(self, f"_{kind}")
        return method(getattr(operation, kind)) or (pb.Result(), None)

    def close(self) -> None:
        while self._models:
            self._models.popitem()[1].close()
        self._memory.clear()
        self._awaiting_load.close()

    def _open(self, _: pb.Open) -> None:
        raise InputError("the session is open already")

    def _find_files(self, request: pb.FindFiles) -> Answer:
        missing = {}
        for file in request.files:
            if self._store.pin(file.sha256, file.size, self._awaiting_load) is None:
                missing[file.sha256] = file
        self._store.check_room(sum(file.size for file in missing.values()))
        return pb.Result(missing_files=pb.MissingFiles(files=missing.values())), None

    def _put_file(self, request: pb.PutFile) -> None:
        file = request.file
        self._store.put(file.sha256, file.size, self._inbox.read(file.size), self._awaiting_load)
        log.info("stored %s (%d bytes)", file.sha256[:12], file.size)

    def _load_model(self, request: pb.LoadModel) -> Answer:
        with self._awaiting_load, ExitStack() as pins:
            _check_new("model", request.model, self._models)
            facts = self._workers.facts
            if len(self._models) >= facts.max_models:
                raise ModelError(f"a session may hold {facts.max_models} models; close one first")
            if request.threads > facts.max_threads:
                raise InputError(f"expected at most {facts.max_threads} threads, got {request.threads}")
            path = self._store.require(request.module.sha256, request.module.size, pins)
            parameters = {
                scope: self._store.require(file.sha256, file.size, pins) for scope, file in request.parameters.items()
            }
            with path.open("rb") as stream:
                module = vmfb.read_module(stream)
            module = module.described_by({n: wire.decode_signature(n, s) for n, s in request.signatures.items()})
            warnings = check_fit(module, facts.cpu, check_features=not request.skip_target_check)
            _check_parameters(module, parameters)
            load = LoadRequest(path, module, parameters, max(request.threads, 1))
            model = self._models[request.model] = Model(self._workers, load, pins.pop_all())
        try:
            with self._cancellable(model):
                model.reset()
        except BaseException:
            self._models.pop(request.model).close()
            raise
        log.info("loaded %s", request.module.sha256[:12])
        functions = {name: wire.encode_signature(f.signature) for name, f in module.functions.items()}
        return pb.Result(loaded_model=pb.LoadedModel(name=module.name, functions=functions, warnings=warnings)), None

    def _unload_model(self, request: pb.UnloadModel) -> None:
        if model := self._models.pop(request.model, None):
            model.close()

    def _reset_model(self, request: pb.ResetModel) -> None:
        with self._cancellable(model := self._model(request.model)):
            model.reset()

    def _set_input(self, request: pb.SetInput) -> None:
        model = self._model(request.model)
        signature = model.signature(request.function)
        type_ = wire.decode_tensor(request.input.tensor)
        signatures.check_input(signature, request.index, type_, {})
        source: int | memoryview = request.input.memory
        if request.input.memory:
            self._span(request.input.memory, 0, type_.byte_size)
        else:
            source = memory.allocate(type_.byte_size)
            self._inbox.read_into(source)
        model.set_inputs[signature.name, request.index] = (type_, source)

    def _run(self, request: pb.Run) -> Answer:
        with self._cancellable(model := self._stage(request)):
            outputs, counts = model.run(_timeout(request))
        result = pb.Result()
        for output in outputs:
            result.run.outputs.add(dtype=output.dtype, shape=output.shape)
        measurements.write_counts(result.run.counts, counts)
        return result, None

    def _benchmark(self, request: pb.Benchmark) -> Answer:
        schedule = measurements.decode_schedule(request)
        with self._cancellable(model := self._stage(request.call)):
            measured, first_call_usecs = model.benchmark(schedule)
        return measurements.encode_benchmark(measured, model.load_usecs, first_call_usecs)

    def _profile(self, request: pb.Profile) -> Answer:
        with self._cancellable(model := self._stage(request.call)):
            return measurements.encode_profile(model.trace(_timeout(request.call)))

    def _cancellable(self, model: Model) -> AbstractContextManager[None]:
        return self.canceller.working(self._inbox.batch_number, model)

    def _stage(self, request: pb.Run) -> Model:
        """Puts the call's inputs where its worker will find them."""
        model = self._model(request.model)
        model.forget_outputs()
        signature = model.signature(request.function)
        if request is not self._last_run:
            self._last_inputs = [(wire.decode_tensor(given.tensor), given.memory) for given in request.inputs]
            self._last_run = request
        # A source is bytes that the agent holds, the number of some memory, or 0 for the stream.
        inputs: Sequence[tuple[TensorType, int | memoryview]] = self._last_inputs or model.inputs_set_for(signature)
        for (type_, source), place in zip(inputs, model.stage(signature, [type_ for type_, _ in inputs]), strict=True):
            if isinstance(source, memoryview):
                place[:] = source
            elif source:
                place[:] = self._span(source, 0, type_.byte_size)
            else:
                self._inbox.read_into(place)
        return model

    def _get_output(self, request: pb.GetOutput) -> Answer:
        type_, data = self._model(request.model).output(request.index)
        return pb.Result(output=wire.encode_tensor(type_)), data

    def _keep_output(self, request: pb.KeepOutput) -> Answer:
        type_, data = self._model(request.model).output(request.index)
        self._allocate(request.memory, len(data))[:] = data
        return pb.Result(output=wire.encode_tensor(type_)), None

    def _alloc_mem(self, request: pb.AllocMem) -> None:
        if request.align & request.align - 1 or request.align > memory.ALIGNMENT:
            raise InputError(f"align: expected a power of two up to {memory.ALIGNMENT}, got {request.align}")
        self._allocate(request.memory, request.size)

    def _free_mem(self, request: pb.FreeMem) -> None:
        self._memory.pop(request.memory, None)

    def _write_mem(self, request: pb.WriteMem) -> None:
        self._inbox.read_into(self._span(request.memory, request.offset, request.size))

    def _read_mem(self, request: pb.ReadMem) -> Answer:
        return pb.Result(), self._span(request.memory, request.offset, request.size)

    def _allocate(self, number: int, size: int) -> memoryview:
        _check_new("memory", number, self._memory)
        if len(self._memory) >= limits.MAX_ALLOCATIONS:
            raise InputError(f"a session may hold {limits.MAX_ALLOCATIONS} device tensors; free some first")
        self._memory[number] = memory.allocate(size)
        return self._memory[number]

    def _span(self, number: int, offset: int, size: int) -> memoryview:
        if number not in self._memory:
            raise InputError(f"device memory {number} was freed, or never allocated")
        whole = self._memory[number]
        if offset + size > len(whole):
            raise InputError(f"expected device memory of at least {offset + size} bytes, got {len(whole)}")
        return whole[offset : offset + size]

    def _model(self, number: int) -> Model:
        if number not in self._models:
            raise InputError(f"model {number} was unloaded, or never loaded")
        return self._models[number]


def _check_parameters(module: vmfb.Module, scopes: Collection[str]) -> None:
    if "io_parameters" not in module.dependencies and scopes:
        raise ModelError("parameter files were given, but the module takes none: its weights are built in")
    if "io_parameters" in module.dependencies and not scopes:
        raise ModelError("the module reads its weights from parameter files; give parameters={SCOPE: FILE}")


def _check_new(what: str, number: int, held: dict[int, Held]) -> None:
    if number == 0 or number in held:
        raise InputError(f"expected an unused {what} number other than 0, got {number}")


def _timeout(request: pb.Run) -> float | None:
    return request.timeout_seconds if request.HasField("timeout_seconds") else None
