"""Ways to reach an agent. A scheme is one module here with a `reach` function, and one line in _SCHEMES."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module

from boardrun.address import Address
from boardrun_proto.errors import InputError

_SCHEMES = {
    "local": ("boardrun.links.local", "local"),
    "grpc": ("boardrun.links.remote", "grpc://HOST:PORT"),
    "grpcs": ("boardrun.links.remote", "grpcs://HOST:PORT"),
    "ssh": ("boardrun.links.ssh", "ssh://[USER@]HOST[:PORT]"),
    "qemu": ("boardrun.links.qemu", "qemu:MACHINE"),
}


@dataclass(frozen=True)
class Credentials:
    """What the caller gave, for the schemes that need it."""

    token: str | None = field(default=None, repr=False)
    ca: str | os.PathLike[str] | None = None


@dataclass(frozen=True)
class Endpoint:
    """An agent that is ready for gRPC."""

    target: str
    token: str = field(repr=False)
    tls: bool = False
    root_certificates: bytes | None = field(default=None, repr=False)
    engine_note: str = ""  # why this host chose the agent's engine


def reach(address: Address, credentials: Credentials) -> AbstractContextManager[Endpoint]:
    """The context owns whatever had to be started: an agent, a tunnel or an emulator."""
    if address.scheme in ("local-sync", "local-task"):
        raise InputError(f"{address} is a driver of IREE; use the device local, and --threads for several threads")
    if address.scheme not in _SCHEMES:
        forms = ", ".join(form for _, form in _SCHEMES.values())
        raise InputError(f"unknown device {address.text!r}; expected one of {forms}")
    link: AbstractContextManager[Endpoint] = import_module(_SCHEMES[address.scheme][0]).reach(address, credentials)
    return link
