"""Emulated Cortex-M cores, which the host drives through QEMU's GDB server."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from boardrun.cores import programs
from boardrun.cores.gdb import checks
from boardrun.cores.gdb.chip import Chip
from boardrun.cores.gdb.debugged_core import DebuggedCore
from boardrun.cores.gdb.server import Server
from boardrun.cores.monitors.driven_core import Launched, Waiting
from boardrun.cores.monitors.launcher import Mailbox, launcher
from boardrun.cores.monitors.on_host import run_monitor
from boardrun.cores.monitors.serving import OffloadedCore
from boardrun.cores.qemu.process import Qemu, running
from boardrun.util.forks import parent_only
from boardrun_proto.core import Core, cortex_cpuinfo
from boardrun_proto.cortex_m import CORTEX_M
from boardrun_proto.errors import ConnectError, CrashError
from boardrun_proto.monitor import Counting, Entry

_PROGRAM = "qemu-system-arm"


class _Machine(NamedTuple):
    name: str
    ram_end: int  # of 16 MiB. Nothing follows, so that an access past it faults; but the M55 has 2 GiB.
    arguments: tuple[str, ...] = ()


MACHINES = {
    "cortex-m0": _Machine("microbit", 0x21000000, ("-global", f"nrf51-soc.sram-size={16 << 20}")),
    "cortex-m3": _Machine("mps2-an385", 0x22000000),
    "cortex-m4": _Machine("mps2-an386", 0x22000000),
    "cortex-m7": _Machine("mps2-an500", 0x61000000),
    "cortex-m55": _Machine("mps3-an547", 0x62000000),
}


def emulated_microcontroller(cpu: str, ram_bytes: int) -> OffloadedCore:
    cortex = CORTEX_M[cpu]
    machine = MACHINES[cpu]
    programs.require({_PROGRAM: _PROGRAM})
    launcher(0, cortex)  # now, so that a failure to build it is the caller's
    cpuinfo = cortex_cpuinfo(f"{cortex.name}, emulated", cortex)
    core = Core(
        "cortex-m",
        cpuinfo,
        monitor="outside",
        counter="emulated",
        more_memory="raise ?memory=, up to 16M",
        ram_bytes=ram_bytes,
    )
    start = partial(_started, machine, Chip(cpu, range(machine.ram_end - ram_bytes, machine.ram_end)))
    return OffloadedCore(core, partial(run_monitor, cortex.name, start))


class _CountedCore(DebuggedCore):
    """QEMU has no CYCCNT, but it can say how many instructions it has executed."""

    def __init__(self, qemu: Qemu, server: Server, chip: Chip) -> None:
        super().__init__(server, chip)
        self._qemu = qemu
        self._overhead = 0
        self.counting |= Counting.INSTRUCTIONS
        self.take_over()
        self._overhead = self.launch(Mailbox(stack=self.ram.stop), lambda _: None).counts.instructions

    def write(self, address: int, data: bytes) -> None:
        self._server.write(address, data)  # an emulator loses nothing

    def launch(self, mailbox: Mailbox, waiting: Waiting) -> Launched:
        before = self._qemu.executed_instructions()
        result = super().launch(mailbox, waiting).result
        count = self._qemu.executed_instructions() - before - self._overhead
        return Launched(result, Entry(count, count, ticks=count))


@contextmanager
def _started(machine: _Machine, chip: Chip) -> Iterator[_CountedCore]:
    ours, theirs = socket.socketpair()
    arguments = ["-M", machine.name, *machine.arguments, "-S", "-icount", "shift=0,sleep=off"]
    with parent_only(ours), theirs, running(_PROGRAM, arguments) as qemu:
        try:
            qemu.serve_gdb(theirs)
            theirs.close()
            server = Server(ours, "the emulator")
            checks.check_kind(server, chip)
            yield _CountedCore(qemu, server, chip)
        except ConnectError as error:
            raise CrashError(str(qemu.failure(str(error)))) from None
