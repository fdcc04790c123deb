"""Which of a suite's cases and devices `--case` and `--device` name."""

import fnmatch
from collections.abc import Mapping, Sequence

from boardrun.links.inventory import InventoryEntry
from boardrun.util.config_files import quote
from boardrun_proto.errors import InputError

_NAMES_SHOWN = 10


def choose_cases(names: Sequence[str], patterns: Sequence[str]) -> set[str]:
    """A pattern is a name, or else has wildcards."""
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        found = [pattern] if pattern in names else [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not found:
            raise _unknown("--case", pattern, names)
        chosen.update(found)
    return chosen


def choose_devices(
    devices: Sequence[str], boards: Mapping[str, Sequence[InventoryEntry]], wanted: Sequence[str]
) -> dict[str, list[InventoryEntry]]:
    """With their boards. A name is one of the devices, or else one board of a tag among them."""
    known = list(dict.fromkeys([*devices, *(entry.name for device in devices for entry in boards[device])]))
    for name in wanted:
        if name not in known:
            raise _unknown("--device", name, known)
    names = set(wanted) - set(devices)
    chosen = {
        device: [entry for entry in boards[device] if not wanted or device in wanted or entry.name in names]
        for device in devices
    }
    return {device: entries for device, entries in chosen.items() if entries}


def _unknown(flag: str, given: str, known: Sequence[str]) -> InputError:
    names = ", ".join(map(quote, known[:_NAMES_SHOWN])) + (", ..." if len(known) > _NAMES_SHOWN else "")
    return InputError(f"{flag}: expected one that the suite has ({names}), got {quote(given)}")
