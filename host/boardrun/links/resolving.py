"""Finding a server by the system's resolver. gRPC's own skips mDNS, so it knows no `rpi5.local`."""

import socket

from boardrun.links.address import is_loopback
from boardrun_proto.errors import ConnectError, UnreachableError


def resolve(host: str, port: int) -> list[tuple[object, ...]]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UnreachableError(
            f"the name {host} is unknown", remedy="check its spelling, and that the board is on"
        ) from None
    return list(dict.fromkeys(address for *_, address in found))


def grpc_target(host: str, port: int, *, only_loopback: bool) -> str:
    """All of the host's addresses, which gRPC tries in turn."""
    addresses = resolve(host, port)
    # Where the hosts file lacks `localhost`, a name server answers for it.
    if only_loopback and not all(is_loopback(str(address[0])) for address in addresses):
        raise ConnectError(f"the name {host} leads away from this host", remedy="write 127.0.0.1 instead")
    if all(len(address) == 2 for address in addresses):
        return "ipv4:" + ",".join(f"{address[0]}:{port}" for address in addresses)
    return "ipv6:" + ",".join(f"[{_as_ipv6(address)}]:{port}" for address in addresses)  # a list has one family


def _as_ipv6(address: tuple[object, ...]) -> str:
    if len(address) == 2:
        return f"::ffff:{address[0]}"
    number = str(address[0]).partition("%")[0]
    interface = address[3]
    return f"{number}%25{interface}" if interface else number


def authority(host: str, port: int) -> str:
    """The name that the server's certificate must have, in the form that gRPC takes."""
    return f"[{host.partition('%')[0]}]:{port}" if ":" in host else f"{host.encode('idna').decode()}:{port}"
