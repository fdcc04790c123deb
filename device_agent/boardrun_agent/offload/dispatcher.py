"""Runs each of IREE's dispatches on the core, in one round trip, and adds up what they cost."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from boardrun_agent.counters import Counts
from boardrun_agent.offload import iree_abi
from boardrun_agent.offload.counting import Tally
from boardrun_agent.offload.executable import Export
from boardrun_agent.offload.monitor import ALIGNMENT, Launch, Monitor
from boardrun_proto.errors import CrashError


@dataclass
class Span:
    """Memory of this process, and where its copy on the core is."""

    start: int
    end: int
    on_core: int = 0
    owner: object = None  # keeps resident memory mapped

    def view(self) -> memoryview:
        return memoryview((ctypes.c_char * (self.end - self.start)).from_address(self.start)).cast("B")


class Dispatcher:
    """It is also the Counter of the module's calls."""

    def __init__(self, monitor: Monitor, new_tally: Callable[[], Tally]) -> None:
        self._monitor, self._new_tally = monitor, new_tally
        self._layouts = iree_abi.layouts(monitor.hello.word_bytes)
        self._tally = new_tally()
        # Weights: they are on the core already, and no kernel writes to them.
        self.resident: list[Span] = []
        # An exception cannot cross IREE's C frames, so it waits here.
        self.failure: BaseException | None = None

    def count(self, work: Callable[[], object]) -> Counts:
        self._tally = self._new_tally()
        with self.failures_raised():
            work()
        return self._tally.total()

    @contextmanager
    def failures_raised(self) -> Iterator[None]:
        """Raises what a callback met, in place of IREE's report that a kernel failed."""
        try:
            yield
        finally:
            failure, self.failure = self.failure, None
            if failure:
                raise failure from None

    def on_workgroup(self, export: Export, constant_count: int, environment: int, dispatch: int, workgroup: int) -> int:
        """IREE calls this for each workgroup in turn. The first one runs them all."""
        host = iree_abi.HOST
        try:
            group = host.workgroup.from_address(workgroup)
            if self.failure or group.x or group.y or group.z:
                return bool(self.failure)
            constants = ctypes.string_at(host.environment.from_address(environment).constants, 4 * constant_count)
            return self._dispatch(export, constants, host.dispatch.from_address(dispatch), group.local_memory_bytes)
        except CrashError as error:
            self.failure = CrashError(f"kernel {export.name}: {error}")
        except BaseException as error:
            self.failure = error
        return 1

    def _dispatch(self, export: Export, executable_constants: bytes, dispatch: Any, local_bytes: int) -> int:
        monitor, layouts, count = self._monitor, self._layouts, dispatch.binding_count
        starts, lengths = (
            list((iree_abi.HOST.pointer * count).from_address(address)) if count else []
            for address in (dispatch.bindings, dispatch.binding_lengths)
        )
        # Free memory holds, for this dispatch only: the bindings, then the structures, then local memory.
        spans, bindings_end = self._place(starts, lengths)
        monitor.check_room(bindings_end - monitor.top)
        block = bytearray()

        def add(value: Any) -> int:
            block.extend(bytes(-len(block) % 8))
            address = bindings_end + len(block)
            block.extend(bytes(value))
            return address

        copy = layouts.dispatch(**{name: getattr(dispatch, name) for name, _ in dispatch._fields_})
        copy.constants = add(ctypes.string_at(dispatch.constants, 4 * dispatch.constant_count))
        copy.bindings = add((layouts.pointer * count)(*(self._translate(start, spans) for start in starts)))
        copy.binding_lengths = add((layouts.pointer * count)(*lengths))
        environment, state = add(layouts.environment(constants=add(executable_constants))), add(copy)
        local_memory = _aligned(bindings_end + len(block) + 4 * ALIGNMENT)  # after the last two structures
        workgroup = add(layouts.workgroup(local_memory=local_memory, local_memory_bytes=local_bytes))
        grid = (dispatch.count_x, dispatch.count_y, dispatch.count_z)
        launch = add(Launch(export.address, (environment, state, workgroup), grid))
        monitor.check_room(local_memory + local_bytes - monitor.top)

        for span in spans:
            monitor.write(span.on_core, span.view())
        monitor.write(bindings_end, bytes(block))
        ran, memory = monitor.run(launch, read_back=(monitor.top, bindings_end - monitor.top))
        for span in spans:
            start = span.on_core - monitor.top
            # Which bindings a kernel writes is not recorded, and one that it only reads may be read-only here.
            if not memory.startswith(span.view(), start):
                span.view()[:] = memoryview(memory)[start : start + span.end - span.start]
        self._tally.add(export.name, ran)
        return ctypes.c_int(ran.result).value

    def _place(self, starts: Sequence[int], lengths: Sequence[int]) -> tuple[list[Span], int]:
        """Gives the bindings their places on the core. Those that overlap here must overlap there."""
        spans: list[Span] = []
        for start, length in sorted(zip(starts, lengths, strict=True)):
            if not length or any(weights.start <= start < weights.end for weights in self.resident):
                continue
            if spans and start <= spans[-1].end:
                spans[-1].end = max(spans[-1].end, start + length)
            else:
                spans.append(Span(start, start + length))
        end = self._monitor.top
        for span in spans:
            span.on_core = end + span.start % ALIGNMENT
            end = _aligned(span.on_core + span.end - span.start)
        return spans, end

    def _translate(self, address: int, spans: Sequence[Span]) -> int:
        for span in (*self.resident, *spans):
            if span.start <= address < span.end:
                return span.on_core + address - span.start
        return self._monitor.top  # an empty binding


def _aligned(address: int) -> int:
    return address + -address % ALIGNMENT
