"""`grpc://` and `grpcs://`: an agent that is already running."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boardrun.links.address import Address, is_loopback
from boardrun.links.endpoint import Caller, Endpoint
from boardrun.links.resolving import authority, grpc_target
from boardrun_proto.errors import ConnectError, InputError
from boardrun_proto.tokens import check_token, read_token


@contextmanager
def reach(address: Address, caller: Caller) -> Iterator[Endpoint]:
    tls = address.scheme == "grpcs"
    address.check_options(["token_file", "ca"] if tls else ["token_file"])
    user, host, port = address.user_host_port()
    if user or not port:
        raise InputError(f"{address}: expected {address.scheme}://HOST:PORT")
    if caller.ca and not tls:
        raise InputError(f"{address}: a certificate was given, but grpc:// has no TLS", remedy="use grpcs://")
    if not tls and not is_loopback(host):
        raise InputError(
            f"{address}: grpc:// would send the token and the model in the clear, so it reaches only "
            "localhost, 127.0.0.1 and [::1]",
            remedy="use grpcs:// or ssh://, or a tunnel that starts on this host",
        )
    ca = caller.ca or address.options.get("ca") or os.environ.get("BOARDRUN_CA")
    certificates = _certificates(ca) if tls and ca else None
    token = _token(address, caller)
    try:
        target = grpc_target(host, port, only_loopback=not tls)
    except ConnectError as error:
        raise error.prefixed(f"cannot reach {address}") from None
    yield Endpoint(target, token, tls, certificates, authority=authority(host, port))


def _token(address: Address, caller: Caller) -> str:
    if caller.token:
        return check_token(caller.token.encode(), "token=")
    if file := address.options.get("token_file"):
        with _reading("token", file):
            return read_token(Path(file).expanduser())
    if token := os.environ.get("BOARDRUN_TOKEN"):
        return check_token(os.fsencode(token), "BOARDRUN_TOKEN")
    raise ConnectError(
        f"{address} needs a token", remedy="pass token=, or set BOARDRUN_TOKEN, from the agent's token file"
    )


def _certificates(file: str | os.PathLike[str]) -> bytes:
    with _reading("certificate", file):
        certificates = Path(file).expanduser().read_bytes()
    if b"BEGIN CERTIFICATE" not in certificates:
        raise InputError(f"{file}: expected a PEM certificate")
    return certificates


@contextmanager
def _reading(what: str, file: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read the {what} {file}: {error.strerror}") from None
