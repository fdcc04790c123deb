"""Runs each of IREE's dispatches on the core, in one round trip, and adds up what they cost."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from boardrun_agent.counters import Counts
from boardrun_agent.engines.offload import iree_abi
from boardrun_agent.engines.offload.counting import LaunchCounts
from boardrun_agent.engines.offload.executable import Export
from boardrun_agent.engines.offload.monitor import Monitor, RunRequest
from boardrun_agent.engines.offload.placing import Placer, aligned
from boardrun_proto.errors import CrashError

_STRUCTURES_BYTES = 1 << 16  # more than those of any dispatch, apart from its constants


class Dispatcher:
    """It is also the Counter of the module's calls."""

    def __init__(self, monitor: Monitor, placer: Placer, new_counts: Callable[[], LaunchCounts]) -> None:
        self._monitor, self._placer, self._new_counts = monitor, placer, new_counts
        self._layouts = iree_abi.layouts(monitor.hello.word_bytes)
        self.launches = new_counts()
        # An exception cannot cross IREE's C frames, so it waits here.
        self.failure: BaseException | None = None

    def count(self, work: Callable[[], object]) -> Counts:
        self.launches = self._new_counts()
        with self.failures_raised():
            work()
        return self.launches.total()

    def count_launch(self, kernel: int) -> Counts:
        return self.count(lambda: self.launches.add("", self._monitor.call(kernel)))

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
        # Free memory holds, for this dispatch only: the bindings, then local memory, then the structures.
        structures_bytes = _STRUCTURES_BYTES + 4 * dispatch.constant_count + len(executable_constants)
        placement = self._placer.place(zip(starts, lengths, strict=True), local_bytes + structures_bytes)
        block, block_address = bytearray(), aligned(placement.end + local_bytes)

        def add(value: Any) -> int:
            block.extend(bytes(-len(block) % 8))
            address = block_address + len(block)
            block.extend(bytes(value))
            return address

        copy = layouts.dispatch(**{name: getattr(dispatch, name) for name, _ in dispatch._fields_})
        copy.constants = add(ctypes.string_at(dispatch.constants, 4 * dispatch.constant_count))
        copy.bindings = add((layouts.pointer * count)(*map(placement.translate, starts)))
        copy.binding_lengths = add((layouts.pointer * count)(*lengths))
        environment, state = add(layouts.environment(constants=add(executable_constants))), add(copy)
        workgroup = add(layouts.workgroup(local_memory=placement.end, local_memory_bytes=local_bytes))
        grid = (dispatch.count_x, dispatch.count_y, dispatch.count_z)
        launch = add(RunRequest(export.address, (environment, state, workgroup), grid))
        monitor.write(block_address, bytes(block))
        ran, fetched = monitor.run(launch, self._placer.send(placement))
        self._placer.receive(placement, fetched)
        self.launches.add(export.name, ran)
        return ctypes.c_int(ran.result).value
