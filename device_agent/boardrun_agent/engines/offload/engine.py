"""Runs a module's VM and HAL here, and each of its kernels on another core."""

import contextlib
import hashlib
import mmap
from collections.abc import Sequence
from functools import partial

from boardrun_agent.counters import BenchmarkSetup, Counts, Label, Trace
from boardrun_agent.engines import EngineSettings, Facts, LoadRequest, Program, Value
from boardrun_agent.engines.iree_vm import IREE_VERSION, VmProgram, read_parameters
from boardrun_agent.engines.offload.core_setup import CoreSetup
from boardrun_agent.engines.offload.counting import LaunchCounts, choose_label
from boardrun_agent.engines.offload.dispatcher import Dispatcher
from boardrun_agent.engines.offload.executable import load_executable
from boardrun_agent.engines.offload.mirror import Mirror
from boardrun_agent.engines.offload.monitor import Monitor
from boardrun_agent.engines.offload.placing import Placer
from boardrun_agent.engines.offload.weights import align_parameters, make_resident
from boardrun_agent.util import limits
from boardrun_agent.util.cpu import parse_cpu
from boardrun_agent.util.machine_code import READ_SVE_BYTES, READ_VECTOR_BYTES, RETURN_ZERO
from boardrun_proto import vmfb
from boardrun_proto.core import Core
from boardrun_proto.errors import InputError

# OpenSSH allows ten sessions on a connection. Each model takes one, and three go to the board's queue and watchdog.
_MAX_MODELS_ON_A_BOARD = 7


class OffloadEngine:
    def __init__(self, settings: EngineSettings) -> None:
        if settings.core is None:
            raise InputError("only a host can start it, for a qemu: or ssh:// address")
        self._folder, self._core = settings.core, Core.read(settings.core)
        core = self._core
        read_length = READ_SVE_BYTES if core.arch == "aarch64" else READ_VECTOR_BYTES
        with contextlib.closing(Monitor(self._folder, core)) as monitor:
            self.facts = Facts(
                parse_cpu(core.arch, core.cpuinfo, lambda: monitor.call(monitor.place_code(read_length)).result),
                {"iree": IREE_VERSION} | ({"kernel": core.kernel} if core.kernel else {}),
                choose_label(monitor, core),
                core.is_bare or core.is_qemu,
                max_threads=1,
                max_models=limits.MAX_MODELS if core.is_bare else _MAX_MODELS_ON_A_BOARD,
                memory_bytes=monitor.hello.memory_bytes,
            )

    def load(self, request: LoadRequest) -> Program:
        return _OffloadedProgram(request, Monitor(self._folder, self._core), self._core, self.facts.label)


class _OffloadedProgram(VmProgram):
    def __init__(self, request: LoadRequest, monitor: Monitor, core: Core, label: Label) -> None:
        self.setup: BenchmarkSetup = CoreSetup(monitor, core)
        self._empty_kernel = monitor.place_code(RETURN_ZERO[core.arch])
        monitor.check_room(sum(path.stat().st_size for path in (request.path, *request.parameters.values())))
        with request.path.open("rb") as file:
            image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            segments = vmfb.read_segments(file)
        placer = Placer(monitor, make_resident(monitor, core, image, request.path.name))
        dispatcher = self._dispatcher = Dispatcher(monitor, placer, partial(LaunchCounts, label, core, monitor))
        self._mirror = Mirror(dispatcher)
        self._mirror.patch(image, request.module, segments, partial(load_executable, monitor, core))
        parameters = {}
        for scope, path in request.parameters.items():
            parameters[scope], memory = align_parameters(read_parameters(scope, path))
            name = hashlib.sha256(f"aligned {path.name}".encode()).hexdigest()
            placer.add_parameters(make_resident(monitor, core, memory, name))
        with dispatcher.failures_raised():  # the module's initializers run kernels too
            super().__init__(request.module, image, parameters, "local-sync", dispatcher)

    def count_empty_call(self) -> Counts:
        return self._dispatcher.count_launch(self._empty_kernel)

    def trace(self, function: vmfb.Function, inputs: Sequence[Value]) -> Trace:
        self.prepare(function, inputs)()
        return self._dispatcher.launches.trace()
