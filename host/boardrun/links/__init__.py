"""Ways to reach an agent. A scheme is one module here with a `reach` function, and one line in _SCHEMES."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from importlib import import_module

from boardrun.links.address import Address
from boardrun_proto.errors import ConnectError, InputError

_SCHEMES = {
    "local": ("boardrun.links.local", "local"),
    "grpc": ("boardrun.links.remote", "grpc://HOST:PORT"),
    "grpcs": ("boardrun.links.remote", "grpcs://HOST:PORT"),
    "ssh": ("boardrun.links.ssh.scheme", "ssh://[USER@]HOST[:PORT]"),
    "qemu": ("boardrun.links.qemu.scheme", "qemu:MACHINE"),
    "labgrid": ("boardrun.links.labgrid.scheme", "labgrid:KEY=VALUE"),
}
FORMS = ", ".join(form for _, form in _SCHEMES.values())


class Attempt:
    """Lets another thread end a wait for a device, or the connection that it led to."""

    def __init__(self) -> None:
        self.abandoned = threading.Event()
        self._enders: set[Callable[[], object]] = set()

    @contextmanager
    def ended_by(self, end: Callable[[], object]) -> Iterator[None]:
        self._enders.add(end)
        try:
            if self.abandoned.is_set():
                raise ConnectError("the device is no longer wanted")
            yield
        finally:
            self._enders.discard(end)

    def abandon(self) -> None:
        self.abandoned.set()
        for end in self._enders.copy():
            end()


@dataclass(frozen=True)
class Caller:
    """What the caller gave, for the schemes that need it."""

    token: str | None = field(default=None, repr=False)
    ca: str | os.PathLike[str] | None = None
    wait: float | None = None
    is_only_asking: bool = False  # for the device's facts, which takes no turn
    attempt: Attempt = field(default_factory=Attempt)


@dataclass(frozen=True)
class Endpoint:
    """An agent that is ready for gRPC."""

    target: str
    token: str = field(repr=False)
    tls: bool = False
    root_certificates: bytes | None = field(default=None, repr=False)
    engine_note: str = ""  # why this host chose the agent's engine


def reach(address: Address, caller: Caller) -> AbstractContextManager[Endpoint]:
    """The context owns whatever had to be started: an agent, a tunnel or an emulator."""
    if address.scheme in ("local-sync", "local-task"):
        raise InputError(f"{address} is a driver of IREE; use the device local, and --threads for several threads")
    if address.scheme not in _SCHEMES:
        raise InputError(f"unknown device {address.text!r}; expected one of {FORMS}, a name or tag:TAG")
    link: AbstractContextManager[Endpoint] = import_module(_SCHEMES[address.scheme][0]).reach(address, caller)
    return link
