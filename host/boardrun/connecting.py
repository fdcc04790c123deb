"""From an address to a Device."""

import os
from contextlib import ExitStack, closing

from boardrun import links
from boardrun.address import parse_address
from boardrun.channel import Channel
from boardrun.device import Device
from boardrun.device_info import DeviceInfo, decode_info
from boardrun.inputs import seconds
from boardrun.stream import Stream


def connect(
    address: str | None = None,
    *,
    wait: float | None = None,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
) -> Device:
    """Takes a device, and holds it until the Device is closed.

    `address` defaults to `$BOARDRUN_DEVICE`, else "local". `wait` is the longest time, in seconds, to
    queue for a busy device; None waits, and logs who holds it. `token` and `ca` (a certificate file)
    are for `grpc://` and `grpcs://`, and default to `$BOARDRUN_TOKEN` and `$BOARDRUN_CA`.
    """
    wait = seconds("wait", wait)
    with ExitStack() as owned:
        channel = _open_channel(owned, address, token, ca)
        stream = owned.enter_context(closing(Stream(channel, wait)))
        return Device(stream, decode_info(stream.info, channel.engine_note), owned.pop_all())


def info(
    address: str | None = None, *, token: str | None = None, ca: str | os.PathLike[str] | None = None
) -> DeviceInfo:
    """The facts of a device, and who holds it. It does not queue."""
    with ExitStack() as owned:
        channel = _open_channel(owned, address, token, ca)
        return decode_info(channel.info(), channel.engine_note)


def _open_channel(owned: ExitStack, text: str | None, token: str | None, ca: str | os.PathLike[str] | None) -> Channel:
    address = parse_address(text)
    endpoint = owned.enter_context(links.reach(address, links.Credentials(token, ca)))
    return owned.enter_context(closing(Channel(address.text, endpoint)))
