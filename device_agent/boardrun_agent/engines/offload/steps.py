"""What a core is asked to do, and the form in which it lies in the core's memory."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from boardrun_agent.engines.offload import iree_abi
from boardrun_agent.engines.offload.monitor import Command, Request, RunRequest

REQUEST_BYTES = ctypes.sizeof(Request)
_LAUNCH_BYTES = 336  # more than a launch's structures, apart from its constants and bindings


class Plain(NamedTuple):
    """A request that points to nothing in its own list."""

    command: Command
    address: int = 0
    size: int = 0
    name: int = 0

    @classmethod
    def timed(cls, command: Command, seconds: float) -> "Plain":
        return cls(command, *divmod(round(seconds * 1e6), 10**6))

    @property
    def most_bytes(self) -> int:
        return REQUEST_BYTES


class Write(NamedTuple):
    address: int
    data: bytes

    @property
    def most_bytes(self) -> int:
        return REQUEST_BYTES + len(self.data) + 8


class Launch(NamedTuple):
    kernel: int  # the number by which a trap names it
    function: int
    executable_constants: bytes
    grid: bytes  # the start of IREE's dispatch structure, which has no pointer
    constants: bytes
    bindings: tuple[int, ...]
    binding_lengths: tuple[int, ...]
    local_memory: int
    local_memory_bytes: int

    @property
    def most_bytes(self) -> int:
        return _LAUNCH_BYTES + len(self.executable_constants) + len(self.constants) + 16 * len(self.bindings)


Step = Plain | Write | Launch


def encode(steps: Sequence[Step], start: int, layouts: iree_abi.Layouts) -> bytes:
    """A list of requests for the address `start`, and after it all that they point to."""
    requests, data = bytearray(), bytearray()
    places: dict[tuple[bytes, bool], int] = {}

    def add(value: Any, is_written: bool = False) -> int:
        """Equal values share their place, unless the monitor writes to one and a kernel only reads the other."""
        content = bytes(value)
        if (content, is_written) not in places:
            places[content, is_written] = start + REQUEST_BYTES * len(steps) + len(data)
            data.extend(content + bytes(-len(content) % 8))
        return places[content, is_written]

    def add_launch(launch: Launch) -> int:
        dispatch = layouts.dispatch.from_buffer_copy(launch.grid.ljust(ctypes.sizeof(layouts.dispatch), b"\0"))
        pointers = layouts.pointer * len(launch.bindings)
        dispatch.constants, dispatch.bindings = add(launch.constants), add(pointers(*launch.bindings))
        dispatch.binding_lengths = add(pointers(*launch.binding_lengths))
        environment = layouts.environment(constants=add(launch.executable_constants))
        workgroup = layouts.workgroup(local_memory=launch.local_memory, local_memory_bytes=launch.local_memory_bytes)
        grid = (dispatch.count_x, dispatch.count_y, dispatch.count_z)
        arguments = add(environment), add(dispatch), add(workgroup, is_written=True)
        return add(RunRequest(launch.function, arguments, grid))

    for step in steps:
        if isinstance(step, Launch):
            requests += Request(Command.RUN, add_launch(step), 0, step.kernel)
        elif isinstance(step, Write):
            requests += Request(Command.COPY, step.address, len(step.data), add(step.data))
        else:
            requests += Request(*step)
    return bytes(requests + data)
