"""`local`: this machine's own CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

from boardrun.links.address import Address
from boardrun.links.endpoint import Caller, Endpoint
from boardrun.links.linux_host import require_linux_host
from boardrun.links.private_agent import private_agent
from boardrun_proto.errors import InputError


@contextmanager
def reach(address: Address, caller: Caller) -> Iterator[Endpoint]:
    address.check_options([])
    if address.target:
        raise InputError(f"unknown device {address.text!r}", remedy="did you mean local?")
    require_linux_host("the device local")
    with private_agent() as (endpoint, _):
        yield endpoint
