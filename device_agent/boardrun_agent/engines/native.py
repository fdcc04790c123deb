"""Runs modules on this machine's CPU, through IREE's Python bindings."""

import mmap

import iree.runtime as rt
from iree.runtime import version

from boardrun_agent.counters.meter import Meter
from boardrun_agent.cpu import detect_cpu
from boardrun_agent.engines import Facts, LoadRequest, Program
from boardrun_agent.engines.iree_vm import VmProgram


def describe() -> Facts:
    with Meter() as meter:
        return Facts(detect_cpu(), {"iree": version.VERSION.partition("rc")[0]}, meter.label)


def load(request: LoadRequest) -> Program:
    meter = Meter()  # before the driver starts its threads, so that they inherit the counters
    if request.threads > 1:
        rt.flags.parse_flags(f"--task_topology_group_count={request.threads}")
    # IREE's own VmModule.mmap would open the file for writing.
    with request.path.open("rb") as file:
        image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return VmProgram(request, image, "local-task" if request.threads > 1 else "local-sync", meter)
