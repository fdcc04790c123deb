"""`qemu:`: a private emulated machine, which lives as long as its connection."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

from boardrun.cores.qemu.machines import AARCH64, RISCV64, LinuxMachine
from boardrun.links import ssh
from boardrun.links.address import Address, parse_address
from boardrun.links.endpoint import Caller, Endpoint
from boardrun.links.linux_host import require_linux_host
from boardrun_proto.errors import ConnectError, InputError


@contextmanager
def _linux_board(machine: LinuxMachine, address: Address) -> Iterator[Endpoint]:
    from boardrun.cores.qemu import images, linux_board  # they import only on Unix

    address.check_options(["cpu", "engine"])
    engines, engine = ("native", "offload") if machine.has_agent else ("offload",), address.options.get("engine")
    if engine not in (None, *engines):
        raise InputError(f"{address}: engine: expected {' or '.join(engines)}, got {engine!r}")
    cpu = address.options.get("cpu", machine.default_cpu)
    linux_board.check_cpu(machine, cpu)
    with ExitStack() as owned:
        system = images.system(machine)
        home = images.home_disk(machine) if machine.has_agent and engine != "offload" else None
        board = owned.enter_context(linux_board.booted(system, cpu, home))
        login = parse_address(board.address() + (f"&engine={engine}" if engine else ""))
        try:
            endpoint = owned.enter_context(ssh.reach(login, Caller()))
        except ConnectError as error:
            raise board.qemu.failure(f"{address}: {error}") from None
        yield endpoint


def _bare_core(address: Address) -> AbstractContextManager[Endpoint]:
    from boardrun.cores.qemu import bare_cores as cores

    return cores.emulated_core(cores.CORES[address.target], address)


def _microcontroller(address: Address) -> AbstractContextManager[Endpoint]:
    from boardrun.cores.qemu import microcontrollers

    return microcontrollers.emulated_microcontroller(address)


_MACHINES: dict[str, Callable[[Address], AbstractContextManager[Endpoint]]] = {
    "linux-aarch64": partial(_linux_board, AARCH64),
    "linux-riscv64": partial(_linux_board, RISCV64),
    **dict.fromkeys(("riscv64", "riscv32", "aarch64", "armv7", "springbok"), _bare_core),
    **{f"cortex-m{number}": _microcontroller for number in (0, 3, 4, 7, 55)},
}


def reach(address: Address, caller: Caller) -> AbstractContextManager[Endpoint]:
    if address.target not in _MACHINES:
        names = ", ".join(f"qemu:{name}" for name in _MACHINES)
        raise InputError(f"unknown emulator {address.text!r}; expected one of {names}")
    require_linux_host(address.text)
    return _MACHINES[address.target](address)
