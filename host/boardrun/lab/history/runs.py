"""Reads many files of results, and keeps one figure of each case."""

import datetime
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from boardrun.results.benchmark import Conditions
from boardrun.results.changes import LIKE_CONDITIONS
from boardrun.results.condensed import condensed_case
from boardrun.results.large_files import ODD_JSON, condensed_from_json, stream_cases
from boardrun.results.results_file import Case, case_to_json, key_of, read_results
from boardrun.util.config_files import quote
from boardrun_proto.errors import InputError

Key = tuple[str, str, str]
_MOST_RUNS = 10_000


class Kind(NamedTuple):
    """Figures of different kinds do not compare."""

    metric: str
    cycle_source: str
    cycle_scope: str
    conditions: tuple[object, ...]


class Figure(NamedTuple):
    value: float
    kind: Kind


@dataclass(frozen=True)
class Run:
    path: Path
    label: str
    time: datetime.datetime
    figures: dict[Key, Figure | None]  # None for a case that did not pass


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Oldest first. A folder stands for the results below it."""
    files = {file.resolve(): file for path in paths for file in _files(path)}
    if len(files) > _MOST_RUNS:
        raise InputError(f"expected at most {_MOST_RUNS:,} files of results, got {len(files):,}")
    kinds: dict[Kind, Kind] = {}  # so that equal ones are kept once
    return sorted((_read_run(file, kinds) for file in files.values()), key=lambda run: run.time)


def cases_of(run: Run, keys: set[Key]) -> dict[Key, Case]:
    """Reads the file again, for all that it says of a few cases."""
    with suppress(*ODD_JSON):
        return {_key(each): condensed_from_json(each) for each in stream_cases(run.path, {}) if _key(each) in keys}
    return {case.key: condensed_case(case) for case in read_results(run.path) if case.key in keys}


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := sorted(path.rglob("results.json")) + sorted(path.glob("*.json")):
        return found
    raise InputError(f"expected results in the folder {path}, but it has no .json file, and no results.json below it")


def _read_run(path: Path, kinds: dict[Kind, Kind]) -> Run:
    header: dict[str, Any] = {}
    try:
        figures = _figures(stream_cases(path, header), header, kinds)
    except ODD_JSON:  # the careful reader takes more spellings, and says exactly what is wrong
        figures = _figures(map(case_to_json, read_results(path)), header, kinds)
    label = header.get("label") or (path.resolve().parent.name if path.name == "results.json" else path.stem)
    return Run(path, str(label), _time(path, header.get("time")), figures)


def _figures(cases: Iterable[Any], header: dict[str, Any], kinds: dict[Kind, Kind]) -> dict[Key, Figure | None]:
    figures: dict[Key, Figure | None] = {}
    for case in cases:
        if (key := _key(case)) in figures or case.get("status", "passed") not in ("passed", "failed", "error"):
            raise ValueError("not a valid case")
        if case.get("status", "passed") != "passed":
            figures[key] = None
        if benchmark := case["benchmark"]:
            header.setdefault("time", benchmark["conditions"]["time"])  # the first release wrote no other
            for value, kind in _figure(benchmark):
                figures.setdefault(key, Figure(value, kinds.setdefault(kind, kind)))
    return figures


def _key(case: Any) -> Key:
    return key_of(case["name"], case["function"] + "", case["device"] + "")


def _figure(benchmark: Any) -> Iterator[Figure]:
    samples, conditions = benchmark["samples"], benchmark["conditions"]
    cycles = [sample["cycles"] for sample in samples if sample["cycles"] is not None]
    values = cycles or [sample["usecs"] for sample in samples]
    if not (min(values) >= 0 and math.isfinite(sum(values))):
        raise ValueError("not a valid count")
    like = tuple(_condition(conditions, name) for name in LIKE_CONDITIONS)
    if cycles or not conditions["emulated"]:  # an emulator's times mean nothing
        labels = benchmark["cycle_source"] + "", benchmark["cycle_scope"] + ""
        yield Figure(statistics.median(values), Kind("cycles" if cycles else "usecs", *labels, like))


def _condition(conditions: Any, name: str) -> object:
    """Returns it in a form that can be compared and hashed. A file may leave out one that has a default."""
    value = conditions[name] if name in conditions else getattr(Conditions, name)
    if name == "features":
        return frozenset(value)
    return tuple(value) if isinstance(value, list) else value


def _time(path: Path, text: object) -> datetime.datetime:
    if text is None:
        return datetime.datetime.fromtimestamp(path.stat().st_mtime).astimezone()
    try:
        time = datetime.datetime.fromisoformat(str(text))
        return time if time.tzinfo else time.astimezone()
    except (ValueError, OverflowError):
        raise InputError(f"results file {path}: time: expected ISO 8601, got {quote(text)}") from None
