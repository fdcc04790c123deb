"""One job on several devices, at the same time where that cannot disturb it."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, TypeVar

import click

from boardrun.links.address import parse_address
from boardrun.links.endpoint import Errand
from boardrun.util.notices import notices_about
from boardrun_proto.errors import InputError

if TYPE_CHECKING:
    from boardrun.client.device import Device

T = TypeVar("T")
# After Ctrl-C, for threads to clean up. One that is still connecting or compiling cannot be woken.
_GRACE_SECONDS = 1.0


def on_each_device(
    addresses: Sequence[str],
    connect: Callable[[str], AbstractContextManager["Device"]],
    job: Callable[[str, "Device"], T],
) -> dict[str, T | Exception]:
    """Returns what the job returned or raised, by address. Ctrl-C closes every device, which ends its work.

    Each device that runs on this host has it to itself, before the others start. Their emulators, compilers and
    references would compete for its cores.
    """
    outcomes: dict[str, T | Exception] = {}
    devices: list[Device] = []
    stopping = threading.Event()
    errand = Errand.current()  # so that no thread waits for a board that the caller holds

    def work(address: str) -> None:
        try:
            with errand.joined(), notices_about(address if addresses[1:] else ""), connect(address) as device:
                devices.append(device)
                if not stopping.is_set():
                    outcomes[address] = job(address, device)
        except Exception as error:
            outcomes[address] = error

    alone = list(filter(_needs_this_host, addresses))
    together = [address for address in addresses if address not in alone]
    # This thread takes the first of those, so that a lone device is interrupted wherever it is.
    threads = [threading.Thread(target=work, args=(address,), daemon=True) for address in together[1:]]
    try:
        for address in alone:
            work(address)
        for thread in threads:
            thread.start()
        if together:
            work(together[0])
        for thread in threads:
            thread.join()
    except KeyboardInterrupt:
        stopping.set()
        for device in devices:
            device.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(0, deadline - time.monotonic()))
        raise
    return {address: outcomes[address] for address in addresses}


def _needs_this_host(address: str) -> bool:
    from boardrun.transport.connecting import may_run_on_this_host

    with suppress(InputError):  # connecting reports it
        return may_run_on_this_host(address)
    return False


def print_failures(failures: Mapping[str, tuple[int, str]], addresses: Sequence[str]) -> None:
    """Each is a status and a message, by address."""
    for address, (_, message) in failures.items():
        click.echo(f"error: {address}: {message}" if len(addresses) > 1 else f"error: {message}", err=True)


def distinct_addresses(texts: Sequence[str]) -> list[str]:
    """Parsing also refuses an address that holds a secret, before it can be shown or saved."""
    addresses = [parse_address(text) for text in texts or [""]]
    places = [(address.scheme, address.target, address.options) for address in addresses]
    for address, place in zip(addresses, places, strict=True):
        if places.count(place) > 1:
            raise click.UsageError(f"expected each device once, got {address} twice")
    return [address.text for address in addresses]
