"""Bounds on what peers without the token can hold: connections, and the threads that answer them.

gRPC's own limit on connections turns away the newest, who may be a real user, and it has no call
that closes one. So the agent finds the sockets among its descriptors, and shuts them down itself.
"""

import errno
import ipaddress
import os
import resource
import socket
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

import grpc

MAX_CONNECTIONS = 256
MAX_WAITING_CALLS = 16
_SWEEP_SECONDS = 0.25

Peer = tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]


class Connections:
    """Any thread may call `admit`."""

    def __init__(self) -> None:
        self._descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._room = min(MAX_CONNECTIONS, self._descriptor_limit // 4)
        self._admitted: set[Peer] = set()
        self._anonymous: list[Peer] = []  # as of the last sweep, oldest first

    def admit(self, context: grpc.ServicerContext) -> None:
        """Exempts the connection of a call that had the token."""
        host, _, port = unquote(context.peer()).partition(":")[2].rpartition(":")
        with suppress(ValueError):  # a call that has ended may have no peer
            self._admitted.add(_peer(host.strip("[]"), int(port)))

    @contextmanager
    def bounded(self, port: int) -> Iterator[None]:
        """Owns the thread that watches the connections to `port`."""
        leaving = threading.Event()

        def watch() -> None:
            while not leaving.wait(_SWEEP_SECONDS):
                self._sweep(port, spare.fileno(), blank.fileno())

        with socket.socket(socket.AF_UNIX) as blank, blank.dup() as spare:
            thread = threading.Thread(target=watch, name="connection-limits")
            thread.start()
            try:
                yield
            finally:
                leaving.set()
                thread.join()

    def _sweep(self, port: int, spare: int, blank: int) -> None:
        descriptors, admitted = self._descriptors(), self._admitted.copy()
        if len(descriptors) + len(admitted) <= self._room:
            self._anonymous = []
            return
        present = {}
        for descriptor in self._descriptors():  # again, so that it has every peer in `admitted`
            with suppress(OSError), _borrowed(descriptor, spare, blank) as connection:
                if peer := _peer_of(connection, port):
                    present[peer] = descriptor
        self._admitted -= admitted - present.keys()
        # A newcomer has until the next sweep to show the token.
        known = [peer for peer in self._anonymous if peer in present and peer not in self._admitted]
        # Each connection gets the lowest free descriptor, so that is about the order in which they came.
        self._anonymous = known + sorted(present.keys() - self._admitted - set(known), key=present.__getitem__)
        for peer in _first_to_go(self._anonymous, known, self._room):
            with suppress(OSError), _borrowed(present[peer], spare, blank) as connection:
                if _peer_of(connection, port) == peer and peer not in self._admitted:
                    connection.shutdown(socket.SHUT_RDWR)  # gRPC sees the end, and closes it

    def _descriptors(self) -> list[int]:
        try:
            return [int(name) for name in os.listdir("/proc/self/fd")]
        except OSError as error:
            return [] if error.errno == errno.ENOENT else list(range(self._descriptor_limit))


def _first_to_go(anonymous: list[Peer], candidates: list[Peer], room: int) -> list[Peer]:
    """The oldest of the hosts with the most connections, so that one host cannot push out another's."""
    newer = Counter(host for host, _ in anonymous)
    rank = {}
    for peer in anonymous:
        rank[peer] = newer[peer[0]]
        newer[peer[0]] -= 1
    excess = set(sorted(anonymous, key=lambda peer: -rank[peer])[: max(len(anonymous) - room, 0)])
    return [peer for peer in candidates if peer in excess]


@contextmanager
def _borrowed(descriptor: int, spare: int, blank: int) -> Iterator[socket.socket]:
    """A copy, since gRPC may close the original and reuse its number. It needs no free descriptor."""
    os.dup2(descriptor, spare, inheritable=False)
    try:
        connection = socket.socket(fileno=spare)
        try:
            yield connection
        finally:
            connection.detach()
    finally:
        os.dup2(blank, spare, inheritable=False)


def _peer_of(connection: socket.socket, port: int) -> Peer | None:
    if connection.family in (socket.AF_INET, socket.AF_INET6) and connection.getsockname()[1] == port:
        return _peer(*connection.getpeername()[:2])
    return None


def _peer(host: str, port: int) -> Peer:
    address = ipaddress.ip_address(host.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address, port


class WaitingCalls:
    """Calls without the token that wait for their message. Each holds a thread, so a new one cancels the oldest."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._contexts: list[grpc.ServicerContext] = []

    def receive(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes | None:
        with self._lock:
            self._contexts.append(context)
            if len(self._contexts) > MAX_WAITING_CALLS:
                self._contexts.pop(0).cancel()
        try:
            return next(requests, None)
        except grpc.RpcError:
            return None
        finally:
            with self._lock, suppress(ValueError):
                self._contexts.remove(context)
