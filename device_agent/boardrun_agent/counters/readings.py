"""The state of a Linux device, from files that need not be this machine's."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile
from typing import NamedTuple

ReadText = Callable[[str], str | None]
_TICKS_PER_SECOND = 100  # in /proc/stat, on every architecture here
_RASPBERRY_PI_THROTTLING = "/sys/devices/platform/soc/soc:firmware/get_throttled"
_CAPPED_OR_THROTTLED_NOW = 0b1110


class Readings(NamedTuple):
    governor: str | None
    hertz: float | None
    celsius: float | None
    load: float | None
    throttled: bool | None


def take_readings(read: ReadText, cpus: Sequence[int]) -> Readings:
    """Of the fastest of `cpus`, or of all cores, which is the one that has just worked; and of the hottest sensor."""
    cpus = cpus or [int(number) for number in re.findall(r"^cpu(\d+)", read("/proc/stat") or "", re.MULTILINE)]
    folders = [f"/sys/devices/system/cpu/cpu{cpu}/cpufreq" for cpu in cpus]
    clocks = [(rate, folder) for folder in folders if (rate := _number(read(f"{folder}/scaling_cur_freq")))]
    kilohertz, folder = max(clocks, default=(None, None))
    zones = [_number(read(f"{zone}/temp")) for zone, _ in _numbered(read, "thermal_zone")]
    brakes = [_number(read(f"{path}/cur_state")) for path, kind in _numbered(read, "cooling_device") if "freq" in kind]
    if flags := read(_RASPBERRY_PI_THROTTLING):
        brakes.append(int(flags, 16) & _CAPPED_OR_THROTTLED_NOW)
    return Readings(
        (read(f"{folder}/scaling_governor") or "").strip() or None if folder else None,
        kilohertz and 1e3 * kilohertz,
        max((millidegrees / 1e3 for millidegrees in zones if millidegrees is not None), default=None),
        _number(read("/proc/loadavg")),
        any(brakes) if brakes else None,
    )


def busy_seconds(read: ReadText) -> float | None:
    """The time that all cores together have worked."""
    if not (text := read("/proc/stat")):
        return None
    user, nice, system, _idle, _waiting, interrupts, soft_interrupts = map(int, text.split()[1:8])
    return (user + nice + system + interrupts + soft_interrupts) / _TICKS_PER_SECOND


def _numbered(read: ReadText, stem: str) -> Iterator[tuple[str, str]]:
    """Each folder of that stem, with its type."""
    folders = (f"/sys/class/thermal/{stem}{number}" for number in count())
    return takewhile(lambda entry: entry[1], ((folder, read(f"{folder}/type") or "") for folder in folders))


def _number(text: str | None) -> float | None:
    match = re.match(r"-?\d+(\.\d+)?", text or "")
    return float(match[0]) if match else None
