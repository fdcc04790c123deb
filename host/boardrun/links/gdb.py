"""From a `gdb://` address to its agent. Nothing reaches the server before a user's turn."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from boardrun.cores.gdb.chip import parse_chip
from boardrun.cores.gdb.sharing import SharedCore, Tenant
from boardrun.cores.monitors.launcher import launcher
from boardrun.cores.monitors.on_host import run_monitor
from boardrun.cores.monitors.serving import offloading_agent
from boardrun.links.address import Address
from boardrun.links.endpoint import Caller, Endpoint
from boardrun.links.linux_host import require_linux_host
from boardrun.links.resolving import resolve
from boardrun.util.digests import make_key
from boardrun_proto.core import Core
from boardrun_proto.errors import InputError


@contextmanager
def reach(address: Address, caller: Caller) -> Iterator[Endpoint]:
    user, host, port = address.user_host_port()
    if user or not port:
        raise InputError(f"{address}: expected gdb://HOST:PORT; OpenOCD and pyOCD use port 3333, and J-Link 2331")
    chip = parse_chip(address)
    require_linux_host("gdb://")
    core = Core(
        "cortex-m" if chip.cortex else "riscv32",
        chip.cpuinfo,
        monitor="outside",
        counter="unknown",
        more_memory="name a larger ram=, if the chip has it",
        queue=_queue_name(host, port),
        vector_bytes=chip.vector_bytes,
    )
    launcher(0, chip.cortex)  # now, so that a failure to build it is the caller's
    with (
        SharedCore(host, port, f"the GDB server at {address.target}", chip) as shared,
        offloading_agent(
            core, partial(run_monitor, address.target, partial(Tenant, shared)), ["--board-queue"]
        ) as agent,
    ):
        yield agent


def _queue_name(host: str, port: int) -> str:
    """The same for every name of the server."""
    numbers = sorted(str(found[0]) for found in resolve(host, port))
    is_here = any((number := ipaddress.ip_address(each)).is_loopback or number.is_unspecified for each in numbers)
    return f"gdb-{make_key(('' if is_here else numbers[0], port))[:12]}"
