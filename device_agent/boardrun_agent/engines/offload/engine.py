"""Runs a module's VM and HAL here, and each of its kernels on another core."""

import contextlib
from dataclasses import replace

from boardrun_agent.engines import EngineSettings, Facts, LoadRequest, Program
from boardrun_agent.engines.iree_vm import IREE_VERSION
from boardrun_agent.engines.offload.core_setup import MOST_EVENTS
from boardrun_agent.engines.offload.counting import guess_label, try_label
from boardrun_agent.engines.offload.monitor import Monitor
from boardrun_agent.engines.offload.program import OffloadedProgram
from boardrun_agent.util import limits
from boardrun_agent.util.cpu import cpuinfo, parse_cpu
from boardrun_agent.util.machine_code import READ_SVE_BYTES, READ_VECTOR_BYTES
from boardrun_proto.core import Core
from boardrun_proto.errors import CrashError, InputError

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
                parse_cpu(core.arch, core.cpuinfo, lambda: monitor.call(monitor.place_code(read_length))[0]),
                {"iree": IREE_VERSION} | ({"kernel": core.kernel} if core.kernel else {}),
                try_label(monitor, core) if core.is_bare else guess_label(monitor, core),
                core.is_bare or core.is_qemu,
                max_threads=1,
                max_models=limits.MAX_MODELS if core.is_bare else _MAX_MODELS_ON_A_BOARD,
                max_events=0 if core.is_bare else MOST_EVENTS,
                memory_bytes=monitor.hello.memory_bytes,
                is_remote=True,
                is_label_a_guess=not core.is_bare,
            )

    def load(self, request: LoadRequest) -> Program:
        return OffloadedProgram(request, self._start_monitor(), self._core, self.facts.label)

    def try_counters(self) -> None:
        try:
            with contextlib.closing(self._start_monitor()) as monitor:
                label = try_label(monitor, self._core)
        except CrashError as error:
            label = self.facts.label._replace(source="unavailable", note=f"the counters could not be tried: {error}")
        self.facts = replace(self.facts, label=label, is_label_a_guess=False)

    def _start_monitor(self) -> Monitor:
        """Where cores differ, a counter sees only one kind. Boards number the fast kind last."""
        monitor = Monitor(self._folder, self._core)
        if self._core.cores_differ:
            numbers = sorted(map(int, filter(str.isdecimal, cpuinfo("processor", self._core.cpuinfo))), reverse=True)
            any(map(monitor.bind, numbers))
        return monitor
