"""The sizes of memory that addresses name."""

import re

from boardrun.links.address import Address
from boardrun_proto.errors import InputError

_SHIFTS = {"": 0, "k": 10, "m": 20, "g": 30}


def parse_size(text: str) -> int | None:
    """Such as 256K, 1MiB or 0x40000."""
    if re.fullmatch(r"0x[0-9a-f]{1,9}", text, re.IGNORECASE):
        return int(text, 16)
    match = re.fullmatch(r"([0-9]{1,10})(?:([KMG])(?:i?B)?)?", text, re.IGNORECASE)
    return int(match[1]) << _SHIFTS[(match[2] or "").lower()] if match else None


def memory_bytes(address: Address, *, least: str, usual: str, most: str) -> int:
    """From its option `memory`, in whole KiB."""
    text = address.options.get("memory", usual)
    size, low, high = (parse_size(each) or 0 for each in (text, least, most))
    if not low <= size <= high:
        raise InputError(f"{address}: memory: expected {least} to {most}, got {text!r}")
    return size >> 10 << 10
