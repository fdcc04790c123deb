"""A worker: loads one module, then calls it for as long as the agent asks."""

import contextlib
import os
import select
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path

from boardrun_agent.counters import Counts
from boardrun_agent.engines import Engine, LoadRequest, Program, Value
from boardrun_agent.workers.arena import Arena, Slot, lay_out
from boardrun_proto import vmfb
from boardrun_proto.errors import Error

NEW_ARENA = "arena"  # followed by its descriptor


@dataclass(frozen=True)
class Call:
    function: str
    inputs: Sequence[Slot]


@dataclass(frozen=True)
class Called:
    outputs: Sequence[Slot]
    counts: Counts
    inputs_kept: bool  # a global now refers to the arena


def serve(agent: Connection, engine: Engine) -> None:
    """Never returns without an exception: the agent kills a worker that it no longer needs."""
    threading.Thread(target=_exit_with, args=[agent], daemon=True).start()
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # when memory runs out, die before the agent
    load: LoadRequest = agent.recv()
    try:
        program = engine.load(load)
    except Error as error:
        agent.send(error)
        agent.recv()
        return
    agent.send(None)
    arena = Arena.create()
    while True:
        request = agent.recv()
        if request == NEW_ARENA:
            arena.close()
            arena = Arena(reduction.recv_handle(agent))
            continue
        try:
            agent.send(_call(program, load.module.functions[request.function], request.inputs, arena))
        except Error as error:
            agent.send(error)


def _call(program: Program, function: vmfb.Function, inputs: Sequence[Slot], arena: Arena) -> Called:
    outputs, counts = program.call(function, [Value(slot.type, arena.view(slot)) for slot in inputs])
    # The outputs take the place of the inputs, unless something still points there.
    start = lay_out([slot.type for slot in inputs])[1] if program.holds_inputs() else 0
    slots, end = lay_out([output.type for output in outputs], start)
    arena.reserve(end)
    for slot in reversed(slots):
        arena.view(slot)[:] = outputs.pop().data
    return Called(slots, counts, program.holds_inputs())


def _exit_with(agent: Connection) -> None:
    """Ends the worker when the agent dies, even in the middle of a call."""
    hangup = select.poll()
    hangup.register(agent.fileno(), select.POLLRDHUP)
    hangup.poll()
    os._exit(1)
