"""A loaded model: its worker, the memory shared with it, its set inputs and its latest outputs."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from boardrun_agent.counters import Counts, Label, Trace
from boardrun_agent.engines import LoadRequest
from boardrun_agent.workers.arena import Arena, Slot, lay_out
from boardrun_agent.workers.benchmark_loop import Measured, Schedule
from boardrun_agent.workers.pool import Worker, WorkerLostError, WorkerPool
from boardrun_agent.workers.serve import BenchmarkCall, Call, Called, TracedCall
from boardrun_proto import dtypes
from boardrun_proto import signature as signatures
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import CrashError, DeadlineError, InputError, ModelError
from boardrun_proto.signature import Signature

LOST = (
    "This module's globals were lost, and the next call starts it afresh; other models and device tensors are untouched"
)
# An arena this large is given up when a call needs less than a quarter of it.
_ARENA_WORTH_SHRINKING = 32 << 20


class _Plan(NamedTuple):
    """Inputs of these types have been checked against the signature, and have their places in the arena."""

    signature: Signature
    types: Sequence[TensorType]
    call: Call
    size: int


class Model:
    """Owns `pins`, which keep its files in the store for a restart after a crash."""

    def __init__(self, workers: WorkerPool, load: LoadRequest, pins: ExitStack) -> None:
        self._workers, self._load, self._pins = workers, load, pins
        self._worker: Worker | None = None
        self._arena = Arena.create()
        self._arena_is_spent = False  # the module kept an input, so no later call may write there
        self._plan: _Plan | None = None
        self._outputs: Sequence[Slot] | None = None
        # What the worker last returned, and those outputs as declared.
        self._last_returned: object = None
        self._last_slots: Sequence[Slot] = ()
        self._interrupted = False
        # Of the present worker.
        self.load_usecs = 0.0
        self._first_calls: dict[str, tuple[Call, float]] = {}
        # By function and index: the bytes, or the number of the memory that holds them.
        self.set_inputs: dict[tuple[str, int], tuple[TensorType, int | memoryview]] = {}

    def signature(self, function: str) -> Signature:
        module = self._load.module
        return module.functions[signatures.choose_function(module.functions, module.name, function)].signature

    def inputs_set_for(self, signature: Signature) -> list[tuple[TensorType, int | memoryview]]:
        for index in range(len(signature.inputs)):
            if (signature.name, index) not in self.set_inputs:
                raise InputError(f"{signatures.describe_input(signature, index)} is not set")
        return [self.set_inputs[signature.name, index] for index in range(len(signature.inputs))]

    def reset(self) -> None:
        """Loads the module into a new worker."""
        self._stop_worker()
        started, self._first_calls = time.perf_counter(), {}
        self._worker = self._workers.start_worker()
        try:
            if self._interrupted:
                self._worker.kill()
            self._worker.request(self._load)
            self.load_usecs = (time.perf_counter() - started) * 1e6
        except WorkerLostError as lost:
            raise CrashError(f"the module crashed while it was being loaded: {lost}") from None
        except BaseException:
            self._stop_worker()
            raise

    def stage(self, signature: Signature, types: Sequence[TensorType]) -> list[memoryview]:
        """Checks the next call's inputs. Returns where to write them, and where the module may change them."""
        plan = self._plan
        if plan is None or plan.signature is not signature or plan.types != types:
            signatures.check_callable(signature)
            signatures.check_inputs(signature, types)
            slots, size = lay_out(types)
            plan = self._plan = _Plan(signature, types, Call(signature.name, slots), size)
        if self._arena_is_spent or self._arena.is_oversized(_ARENA_WORTH_SHRINKING):
            self._arena.close()
            self._arena, self._arena_is_spent = Arena.create(), False
        self._arena.begin_call(plan.size)
        return [self._arena.view(slot) for slot in plan.call.inputs]

    def run(self, timeout: float | None) -> tuple[list[TensorType], Counts]:
        """Makes the call that was staged."""
        assert self._plan
        plan = self._plan
        called: Called = self._request(plan.call, timeout)
        places, (cycles, instructions, usecs, label, kernels), self._arena_is_spent = called
        self._first_calls.setdefault(plan.call.function, (plan.call, usecs))
        if (plan.signature, places) != self._last_returned:
            self._last_slots = [
                Slot(_as_declared(plan.signature, index, dtypes.tensor_type(dtype, shape)), offset)
                for index, (dtype, shape, offset) in enumerate(places)
            ]
            self._last_returned = plan.signature, places
        self._outputs = self._last_slots
        return [slot.type for slot in self._outputs], Counts(cycles, instructions, usecs, Label(*label), kernels)

    def benchmark(self, schedule: Schedule) -> tuple[Measured, float | None]:
        """Repeats the call that was staged. Also returns the time of that function's first call, if it was alike."""
        assert self._plan
        call = self._plan.call
        measured: Measured = self._request(BenchmarkCall(call.function, call.inputs, schedule), schedule.timeout)
        first, usecs = self._first_calls.setdefault(call.function, (call, measured.first_call.usecs))
        return measured, usecs if first == call else None

    def trace(self, timeout: float | None) -> Trace:
        assert self._plan
        self._arena_is_spent = True  # it does not say what it kept
        trace: Trace = self._request(TracedCall(self._plan.call.function, self._plan.call.inputs), timeout)
        return trace

    def output(self, index: int) -> tuple[TensorType, memoryview]:
        """The view is valid until the next run."""
        if self._outputs is None:
            raise InputError("there are no outputs: the model has not run, or its last run failed")
        if index >= len(self._outputs):
            raise InputError(f"expected an output index below {len(self._outputs)}, got {index}")
        return self._outputs[index].type, self._arena.view(self._outputs[index])

    def forget_outputs(self) -> None:
        self._outputs = None

    def interrupt(self) -> None:
        """Kills the worker, and any later one until `recover`. Any thread may call it."""
        self._interrupted = True
        if worker := self._worker:
            worker.kill()

    def recover(self) -> None:
        self._stop_worker()
        self._interrupted, self._outputs = False, None

    def close(self) -> None:
        self._stop_worker()
        self._arena.close()
        self._pins.close()

    def _request(self, call: Call, timeout: float | None) -> Any:
        if timeout is not None and not 0 < timeout < math.inf:
            raise InputError(f"timeout: expected a positive number of seconds, got {timeout}")
        function = call.function
        if self._worker is None or self._worker.is_lost:
            self.reset()
        assert self._worker
        try:
            return self._worker.request(call, self._arena, None if isinstance(call, BenchmarkCall) else timeout)
        except TimeoutError:
            raise DeadlineError(f"{function} did not finish within {timeout:g} s, and was stopped. {LOST}") from None
        except WorkerLostError as lost:
            raise CrashError(f"{function} crashed: {lost}. {LOST}") from None
        except (InputError, ModelError):
            self._arena_is_spent = True  # a failed call does not say what it kept
            raise

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None


def _as_declared(signature: Signature, index: int, found: TensorType) -> TensorType:
    """Gives an output the signedness that IREE dropped, and refuses one that contradicts the signature."""
    declared = signature.outputs[index]
    dtype = declared.dtype or found.dtype
    if (dtype != found.dtype and not dtypes.same_storage(dtype, found.dtype)) or not declared.admits_shape(found.shape):
        raise ModelError(
            f'output {index} ("{declared.name}") of {signature.name}: '
            f"the signature says {declared}, but the module returned {found}"
        )
    return found if dtype == found.dtype else TensorType(dtype, found.shape)
