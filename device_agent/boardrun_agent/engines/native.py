"""Runs modules on this machine's CPU, through IREE's Python bindings."""

import mmap

import iree.runtime as rt

from boardrun_agent.counters.meter import Meter
from boardrun_agent.cpu import detect_cpu
from boardrun_agent.engines import Facts, LoadRequest, Program, Settings
from boardrun_agent.engines.iree_vm import IREE_VERSION, VmProgram, read_parameters


class NativeEngine:
    def __init__(self, settings: Settings) -> None:
        with Meter() as meter:
            self.facts = Facts(detect_cpu(), {"iree": IREE_VERSION}, meter.label)

    def load(self, request: LoadRequest) -> Program:
        meter = Meter()  # before the driver starts its threads, so that they inherit the counters
        if request.threads > 1:
            rt.flags.parse_flags(f"--task_topology_group_count={request.threads}")
        # IREE's own VmModule.mmap would open the file for writing.
        with request.path.open("rb") as file:
            image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        parameters = {scope: read_parameters(scope, path) for scope, path in request.parameters.items()}
        return VmProgram(
            request.module, image, parameters, "local-task" if request.threads > 1 else "local-sync", meter
        )
