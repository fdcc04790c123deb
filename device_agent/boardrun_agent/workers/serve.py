"""A worker: loads one module, then calls it for as long as the agent asks.

The first request is a LoadRequest, with the descriptor of the Bell. Each later one is a Share, a Settle, an AskKept,
a WorkerCall, REPEAT for the last WorkerCall, or PackedCalls.
"""

import contextlib
import gc
import math
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from boardrun_agent.counters import KernelCounts
from boardrun_agent.engines import Engine, FrameworkProgram, Program, RemoteProgram, TensorValue
from boardrun_agent.workers.arena import Arena, Place, Slot, lay_out
from boardrun_agent.workers.benchmark_loop import Schedule, measure
from boardrun_agent.workers.pipe import Bell, Pipe
from boardrun_proto import vmfb
from boardrun_proto.errors import CrashError, Error, InputError

REPEAT = None
# Inputs up to this size stay bound between calls. Larger ones make way for the outputs, which saves a third.
_MOST_BOUND_BYTES = 8 << 20
MOST_PACK_BYTES = 4 << 20  # of a pack's inputs, and of its outputs before the last call's
_LONGEST_ALARM_SECONDS = 10**8  # setitimer overflows far above it


@dataclass(frozen=True)
class Share:
    """Comes with the descriptor of the memory of this number. With none, that memory was freed."""

    memory: int


@dataclass(frozen=True)
class Settle:
    """See RemoteProgram.settle."""

    memory: int
    will_change: bool
    patience: float


class AskKept:
    """After a failed call. The reply is whether a global refers to an input."""


@dataclass(frozen=True)
class WorkerCall:
    function: str
    inputs: Sequence[Slot]


@dataclass(frozen=True)
class BenchmarkCall(WorkerCall):
    schedule: Schedule


@dataclass(frozen=True)
class TracedCall(WorkerCall):
    pass


# A call; where its inputs are staged in the arena, from and to; and its timeout.
PackedCall = tuple[WorkerCall | None, int, int, float | None]


@dataclass(frozen=True)
class PackedCalls:
    """Each call gets a reply as soon as it ends. None is made after an error, or after a reply that is the last."""

    calls: Sequence[PackedCall]
    outputs_start: int


# The outputs' places, the Label's texts, the HostHeld, and which of cycles, instructions and kernels are missing.
Layout = tuple[list[Place], tuple[str, ...], tuple[bool, ...], tuple[bool, ...]]
# These are plain tuples, which pickle handles far faster than classes.
Called = tuple[
    Layout | None,  # None if it is as for the call that this one repeats
    int,  # where the outputs start
    bool,  # a global refers to the inputs
    bool,  # it is the request's last reply
    int | None,  # cycles
    int | None,  # instructions
    float,  # usecs
    tuple[KernelCounts, ...],
]


def serve(agent: Pipe, engine: Engine) -> None:
    """Never returns without an exception: the agent kills a worker that it no longer needs."""
    threading.Thread(target=_exit_with, args=[agent], daemon=True).start()
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # when memory runs out, die before the agent
    load, bell = agent.receive()
    assert bell is not None
    try:
        program = engine.load(load)
    except Error as error:
        agent.send(error)
        agent.receive()
        return
    server = _Server(agent, Bell(bell), program, load.module)
    agent.send(program.framework if isinstance(program, FrameworkProgram) else None)
    while True:
        try:
            server.answer(*agent.receive())
        except Error as error:
            agent.send(error)


class _Server:
    """A loaded program, the memory that it shares with the agent, and its latest call."""

    def __init__(self, agent: Pipe, bell: Bell, program: Program, module: vmfb.Module) -> None:
        self._agent = agent
        self._bell = bell
        self._program = program
        self._remote = program if isinstance(program, RemoteProgram) else None
        self._module = module
        self._memories: dict[int, Arena] = {}
        self._call: _BoundCall | None = None

    def answer(self, request: object, descriptor: int | None) -> None:
        program = self._program
        reply: object = None
        if request is REPEAT:
            assert self._call
            reply = self._call.run()
        elif isinstance(request, PackedCalls):
            return self._run_pack(request)
        elif isinstance(request, BenchmarkCall):
            reply = measure(program, *self._resolve(request), request.schedule)
        elif isinstance(request, TracedCall):
            reply = program.trace(*self._resolve(request))
        elif isinstance(request, WorkerCall):
            reply = self._bind(request).run()
        elif isinstance(request, Share):
            self._share(request.memory, descriptor)
        elif isinstance(request, Settle):
            assert self._remote
            self._remote.settle(request.memory, request.will_change, request.patience)
        elif isinstance(request, AskKept):
            gc.collect()  # the failure's traceback holds the inputs
            reply = program.holds_inputs()
        self._agent.send(reply)

    def _run_pack(self, pack: PackedCalls) -> None:
        arena = self._memories[0]
        start = pack.outputs_start
        limit = start + MOST_PACK_BYTES
        arena.reserve(start)
        ahead = 0  # calls that a remote core has been sent, and whose results must all be taken
        try:
            for index, (request, inputs_start, inputs_end, timeout) in enumerate(pack.calls):
                left = len(pack.calls) - index - 1
                arena.mapped[: inputs_end - inputs_start] = arena.mapped[inputs_start:inputs_end]
                if timeout:  # the agent may be busy with earlier replies, so the worker times the call itself
                    signal.setitimer(signal.ITIMER_REAL, min(math.ceil(timeout * 1e3) / 1e3, _LONGEST_ALARM_SECONDS))
                call = self._call if request is REPEAT else self._bind(request)
                assert call
                if self._remote and request is REPEAT and not ahead:
                    ahead = self._remote.start_ahead(call.staged_inputs(pack.calls[index:]))
                ahead = max(ahead - 1, 0)
                if ahead:
                    end: float = math.inf
                elif left:
                    end = limit
                else:
                    end = 0  # the pack's last call
                called = call.run(start, end)
                if timeout:
                    signal.setitimer(signal.ITIMER_REAL, 0)
                self._agent.send(called)
                if called[3]:
                    break
                size = call.outputs_end - start
                start = call.outputs_end
                if start + size >= len(arena.mapped):  # each growth maps it all again, so it grows for all the rest
                    with contextlib.suppress(Error):
                        arena.reserve(min(start + left * size, limit))
        except InputError as error:
            if ahead:
                raise CrashError(str(error)) from None
            raise
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._bell.ring()

    def _share(self, number: int, descriptor: int | None) -> None:
        memories = self._memories
        self._call = None
        if number in memories:
            memories.pop(number).close()
        if descriptor is not None:
            memories[number] = Arena(descriptor)
        if number and self._remote:
            self._remote.share(number, None if descriptor is None else memories[number].whole())

    def _resolve(self, call: WorkerCall) -> tuple[vmfb.Function, list[TensorValue]]:
        self._call = None  # first, since it holds its inputs
        inputs = [TensorValue(slot.type, self._memories[slot.memory].view(slot)) for slot in call.inputs]
        return self._module.functions[call.function], inputs

    def _bind(self, call: WorkerCall) -> "_BoundCall":
        self._call = _BoundCall(self._program, *self._resolve(call), self._memories[0], call.inputs)
        return self._call


class _BoundCall:
    """A call that can be made again and again, on whatever is in its inputs' memory."""

    def __init__(
        self,
        program: Program,
        function: vmfb.Function,
        inputs: Sequence[TensorValue],
        arena: Arena,
        slots: Sequence[Slot],
    ) -> None:
        self._program = program
        self._arena = arena
        self._slots = slots
        self._inputs_end = lay_out([slot.type for slot in slots if not slot.memory])[1]
        # While the inputs stay bound, nothing shows whether a global refers to them. So the module must set none.
        self._stays_bound = function.is_stateless and self._inputs_end <= _MOST_BOUND_BYTES
        self._invoke = (
            program.prepare(function, inputs) if self._stays_bound else lambda: program.prepare(function, inputs)()
        )
        self.outputs_end = 0
        self._form: object = None

    def staged_inputs(self, calls: Sequence[PackedCall]) -> Iterator[list[memoryview]]:
        """Yields the inputs of each call, for as long as they repeat this one."""
        for request, start, _, _ in calls:
            if request is not REPEAT:
                return
            yield [self._arena.view(Slot(slot.type, start + slot.offset)) for slot in self._slots]

    def run(self, start: int | None = None, limit: float = 0) -> Called:
        """In a pack, the outputs go to `start`, and the call is its last if they reach `limit`."""
        outputs, (cycles, instructions, usecs, label, kernels, _, host_held) = self._invoke()
        is_held = self._stays_bound or self._program.holds_inputs()
        if start is None:  # the outputs take the place of the inputs, unless something still points there
            start = self._inputs_end if is_held else 0
        places, self.outputs_end = self._arena.append(outputs, start)
        del outputs
        is_kept = is_held and not self._stays_bound and self._program.holds_inputs()
        is_last = is_kept or self.outputs_end >= limit

        layout = None
        missing = cycles is None, instructions is None, not kernels
        if (form := (places, label, host_held, missing)) != self._form:
            self._form = form
            layout = places, label.texts, tuple(host_held), missing
        return layout, start, is_kept, is_last, cycles, instructions, usecs, kernels


def _exit_with(agent: Pipe) -> None:
    """Ends the worker when the agent dies, even in the middle of a call."""
    agent.wait_for_hang_up()
    os._exit(1)
