"""How counts and names are written, in a terminal and on a page alike."""

from collections.abc import Iterable

_SOURCES = {
    "pmu": "hardware counters",
    "simulated": "simulated: the core's own RTL",
    "emulated": "emulated: one for each instruction, which does not predict hardware",
    "estimated": "estimated from CPU time",
}
_SCOPES = {"call": "the call alone", "kernels": "kernels only", "process": "the whole process"}


def describe_counting(source: str, scope: str) -> str:
    if source == "unavailable":
        return source
    return f"{_SOURCES.get(source, source)}; {_SCOPES.get(scope, scope)}"


def describe_time(source: str, is_emulated: bool) -> str:
    """What microseconds are, where they are not a real device's."""
    if source == "simulated":
        return "at the simulated clock"
    return "the emulator's time" if is_emulated else ""


def format_cycles(cycles: float | None, source: str) -> str:
    return "-" if cycles is None else f"{'~' if source == 'estimated' else ''}{cycles:,.0f}"


def format_thresholds(thresholds: Iterable[float]) -> str:
    return " or ".join(f"{threshold:g}%" for threshold in thresholds)


def format_percent(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:+.2f}%" if abs(value) < 1e6 else f"{value:+.1e}%"
