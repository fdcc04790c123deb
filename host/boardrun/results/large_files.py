"""Reads saved results one case at a time, and keeps no samples."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from boardrun.results.condensed import condensed_case, from_columns
from boardrun.results.results_file import FORMAT_VERSION, Case, case_from_json, read_results
from boardrun.util.json_stream import stream_members

# What plain Python raises for JSON of an unexpected shape.
ODD_JSON = OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError


def read_condensed(path: Path) -> tuple[Case, ...]:
    with suppress(*ODD_JSON):
        cases = tuple(map(condensed_from_json, stream_cases(path, {})))
        if len({case.key for case in cases}) == len(cases):
            return cases
    # The careful reader takes more spellings, and says exactly what is wrong.
    return tuple(map(condensed_case, read_results(path)))


def stream_cases(path: Path, header: dict[str, Any]) -> Iterator[Any]:
    """Unchecked JSON. By the end, `header` has the file's other keys."""
    if not path.is_file():
        raise ValueError("a pipe can be read only once")
    yield from stream_members(path, "cases", header)
    if type(header["format_version"]) is not int or header["format_version"] != FORMAT_VERSION:
        raise ValueError("another version")


def condensed_from_json(fields: Any) -> Case:
    """Raises one of ODD_JSON for anything but a valid case."""
    if not fields["benchmark"]:
        return case_from_json(fields)
    samples = fields["benchmark"]["samples"]
    cycles, instructions, usecs = ([each[name] for each in samples] for name in ("cycles", "instructions", "usecs"))
    events = [count for each in samples if each["events"] != {} for count in each["events"].values()]
    for counts in (cycles, instructions, events):
        _check([count for count in counts if count is not None], {int})
    _check(usecs, {int, float})
    case = case_from_json(fields | {"benchmark": fields["benchmark"] | {"samples": samples[:1]}})
    assert case.benchmark
    return replace(case, benchmark=from_columns(case.benchmark, cycles, instructions, usecs))


def _check(numbers: list[Any], types: set[type]) -> None:
    is_typed = set(map(type, numbers)) <= types
    if numbers and not (is_typed and min(numbers) >= 0 and max(numbers) < 2**64 and math.isfinite(sum(numbers))):
        raise ValueError("expected numbers from 0 to 2**64")
