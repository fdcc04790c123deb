"""A worker: loads one module, then calls it for as long as the agent asks.

The first request is a LoadRequest. Each later one is a Call, or SAME_CALL, and may bring a new arena.
"""

import contextlib
import os
import select
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boardrun_agent.counters import Trace
from boardrun_agent.engines import Engine, LoadRequest, Program, Value
from boardrun_agent.workers.arena import Arena, Slot, lay_out
from boardrun_agent.workers.benchmark_loop import Measured, Schedule, measure
from boardrun_agent.workers.pipe import Pipe
from boardrun_proto import vmfb
from boardrun_proto.errors import Error

SAME_CALL = None


@dataclass(frozen=True)
class Call:
    function: str
    inputs: Sequence[Slot]


@dataclass(frozen=True)
class BenchmarkCall(Call):
    schedule: Schedule


@dataclass(frozen=True)
class TracedCall(Call):
    pass


# Each output's dtype, shape and offset; the fields of Counts; and whether a global now refers to the arena.
# Plain tuples, which pickle handles several times as fast as classes.
Outputs = list[tuple[str, tuple[int, ...], int]]
Called = tuple[Outputs, tuple[Any, ...], bool]


def serve(agent: Pipe, engine: Engine) -> None:
    """Never returns without an exception: the agent kills a worker that it no longer needs."""
    threading.Thread(target=_exit_with, args=[agent], daemon=True).start()
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # when memory runs out, die before the agent
    load: LoadRequest = agent.receive()[0]
    try:
        program = engine.load(load)
    except Error as error:
        agent.send(error)
        agent.receive()
        return
    agent.send(None)
    arena = Arena.create()
    while True:
        request, descriptor = agent.receive()
        if descriptor is not None:
            arena.close()
            arena = Arena(descriptor)
        if request is not SAME_CALL:
            call: Call = request
        try:
            agent.send(_answer(program, load.module.functions[call.function], call, arena))
        except Error as error:
            agent.send(error)


def _answer(program: Program, function: vmfb.Function, call: Call, arena: Arena) -> Called | Measured | Trace:
    inputs = call.inputs
    values = [Value(slot.type, arena.view(slot)) for slot in inputs]
    if isinstance(call, BenchmarkCall):
        return measure(program, function, values, call.schedule)
    if isinstance(call, TracedCall):
        return program.trace(function, values)
    outputs, counts = program.call(function, values)
    # The outputs take the place of the inputs, unless something still points there.
    held = program.holds_inputs()
    slots, end = lay_out([output.type for output in outputs], lay_out([s.type for s in inputs])[1] if held else 0)
    arena.reserve(end)
    for slot in reversed(slots):
        arena.view(slot)[:] = outputs.pop().data
    places = [(type_.dtype, type_.shape, offset) for type_, offset in slots]
    return places, (*counts[:3], tuple(counts.label), counts.kernels), held and program.holds_inputs()


def _exit_with(agent: Pipe) -> None:
    """Ends the worker when the agent dies, even in the middle of a call."""
    agent.wait(select.POLLRDHUP)
    os._exit(1)
