"""`grpc://` and `grpcs://`: an agent that is already running."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boardrun.links.address import Address
from boardrun.links.endpoint import Caller, Endpoint
from boardrun.links.resolving import authority, grpc_target
from boardrun_proto.errors import ConnectError, InputError
from boardrun_proto.tokens import check_token


@contextmanager
def reach(address: Address, caller: Caller) -> Iterator[Endpoint]:
    tls = address.scheme == "grpcs"
    address.check_options(["token_file", "ca"] if tls else ["token_file"])
    user, host, port = address.user_host_port()
    if user or not port:
        raise InputError(f"{address}: expected {address.scheme}://HOST:PORT")
    if caller.ca and not tls:
        raise InputError(f"{address}: a certificate was given, but grpc:// has no TLS; use grpcs://")
    ca = tls and (caller.ca or address.options.get("ca") or os.environ.get("BOARDRUN_CA"))
    certificates = _read(ca, "certificate") if ca else None
    if ca and b"BEGIN CERTIFICATE" not in (certificates or b""):
        raise InputError(f"{ca}: expected a PEM certificate")
    token = _token(address, caller)
    try:
        target = grpc_target(host, port)
    except ConnectError as error:
        raise ConnectError(f"cannot reach {address}: {error}") from None
    yield Endpoint(target, token, tls, certificates, authority=authority(host, port))


def _token(address: Address, caller: Caller) -> str:
    if caller.token:
        return check_token(caller.token.encode(), "token=")
    if file := address.options.get("token_file"):
        return check_token(_read(file, "token"), file)
    if token := os.environ.get("BOARDRUN_TOKEN"):
        return check_token(os.fsencode(token), "BOARDRUN_TOKEN")
    raise ConnectError(f"{address} needs a token: pass token=, or set BOARDRUN_TOKEN, from the agent's token file")


def _read(file: str | os.PathLike[str], what: str) -> bytes:
    try:
        return Path(file).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the {what} {file}: {error.strerror}") from None
