"""From an `rtl:` address to its agent. Each loaded model gets a simulator of its own."""

import re
from contextlib import AbstractContextManager
from functools import partial

from boardrun.cores.monitors.launcher import launcher
from boardrun.cores.monitors.on_host import run_monitor
from boardrun.cores.monitors.serving import offloading_agent
from boardrun.cores.rtl.building import rtl_version, simulator_library
from boardrun.cores.rtl.designs import DESIGNS
from boardrun.cores.rtl.simulator import CLOCK_HERTZ, Simulator, load_library
from boardrun.links.address import Address
from boardrun.links.endpoint import Caller, Endpoint
from boardrun.links.linux_host import require_linux_host
from boardrun.links.memory_option import memory_bytes
from boardrun.util.plurals import counted
from boardrun_proto.core import Core, riscv_cpuinfo
from boardrun_proto.errors import InputError

_MOST_WAIT_STATES = 100


def reach(address: Address, caller: Caller) -> AbstractContextManager[Endpoint]:
    if not (design := DESIGNS.get(address.target)):
        raise InputError(f"unknown core {address.text!r}; expected {' or '.join(f'rtl:{name}' for name in DESIGNS)}")
    address.check_options(["wait_states", "memory"])
    ram_bytes, wait_states = memory_bytes(address, least="32K", usual="16M", most="1G"), _wait_states(address)
    require_linux_host(address.text)
    memory = counted(wait_states, "wait state")
    note = f"exact for {design.name}'s RTL {rtl_version(design)} with {memory} on both buses"
    core = Core(
        "riscv32",
        riscv_cpuinfo(f"{design.name}, simulated with {memory}", design.isa),  # results of two CPUs are not compared
        monitor="outside",
        counter="simulated",
        counter_note=f"{note}; usecs assume {CLOCK_HERTZ // 10**6} MHz",
        more_memory="raise ?memory=, up to 1G",
    )
    launcher(0, None)  # now, so that a failure to build it is the caller's
    simulator = partial(Simulator, load_library(simulator_library(design)), ram_bytes, wait_states)
    return offloading_agent(core, partial(run_monitor, design.name, simulator))


def _wait_states(address: Address) -> int:
    text = address.options.get("wait_states", "0")
    if not re.fullmatch(r"[0-9]{1,3}", text) or int(text) > _MOST_WAIT_STATES:
        raise InputError(f"{address}: wait_states: expected 0 to {_MOST_WAIT_STATES}, got {text!r}")
    return int(text)
