"""The sizes of memory that addresses name."""

from boardrun.links.address import Address
from boardrun.util.sizes import parse_size
from boardrun_proto.errors import InputError


def memory_bytes(address: Address, *, least: str, usual: str, most: str) -> int:
    """Returns the bytes that the option `memory` names, rounded down to whole KiB."""
    text = address.options.get("memory", usual)
    size, low, high = (parse_size(each) or 0 for each in (text, least, most))
    if not low <= size <= high:
        raise InputError(f"{address}: memory: expected {least} to {most}, got {text!r}")
    return size // 1024 * 1024
