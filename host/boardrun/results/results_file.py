"""Saved results. Within one format_version fields are only added, so the reader ignores those that it does not know."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import pydantic

from boardrun.results.benchmark import Benchmark
from boardrun.results.thinning import fair_share, thinned
from boardrun.util import config_files
from boardrun.util.output_files import OutputFiles

FORMAT_VERSION = 1
MAX_BYTES = 512 << 20  # some millions of samples
_SIGNED_FIELDS = {"celsius"}


@dataclass(frozen=True)
class Case:
    """One function of one model on one device."""

    name: str
    function: str
    device: str
    benchmark: Benchmark | None
    status: Literal["passed", "failed", "error"] = "passed"
    message: str = ""
    ran_on: str = ""
    """The device that answered, where `device` names any of several."""
    fingerprint: str = ""
    seconds: float = 0.0
    threshold: float | None = None
    """Its own or its suite's, in percent."""
    expect_failure: bool = False
    """Set where the suite expected a failure, and the case ran far enough to tell."""
    evidence: str = ""
    """The folder that keeps it, from the suite's output folder."""

    @property
    def key(self) -> tuple[str, str, str]:
        return key_of(self.name, self.function, self.device)


def key_of(name: str, function: str, device: str) -> tuple[str, str, str]:
    """What is unique in a file, and matches a case to its like in another."""
    return unicodedata.normalize("NFC", name), function, device  # macOS may spell a file name with separate accents


@dataclass(frozen=True)
class _Results:
    cases: tuple[Case, ...]


_CASE, _RESULTS = pydantic.TypeAdapter(Case), pydantic.TypeAdapter(_Results)


def case_to_json(case: Case) -> dict[str, Any]:
    """Adds the statistics, for other programs. `case_from_json` works them out from the samples again."""
    fields: dict[str, Any] = _CASE.dump_python(case)
    if benchmark := case.benchmark:
        fields["benchmark"] = {
            **{name: asdict(getattr(benchmark, name)) for name in ("median", "p90", "p99")},
            "spread": benchmark.spread,
            "instructions_per_cycle": benchmark.instructions_per_cycle,
            **fields["benchmark"],
        }
    return fields


def case_from_json(fields: object) -> Case:
    """Raises ValueError for anything but a valid case."""
    case = config_files.validate_dataclasses(_CASE, fields)
    _check_case(case, "case")
    return case


def encode_case(case: Case) -> str:
    return json.dumps(case_to_json(case), allow_nan=False)


def results_to_json(cases: Sequence[Case], **header: object) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **header, "cases": list(map(case_to_json, cases))}


def write_results(path: Path, cases: Sequence[Case], **header: object) -> None:
    """The file appears whole or not at all. Call `check_output` before measuring."""
    texts = list(map(encode_case, cases))
    with OutputFiles() as files, files.open(path) as file:
        write_encoded(file, texts, list(map(len, texts)), **header)


def write_encoded(file: BinaryIO, cases: Iterable[str], sizes: Sequence[int], **header: object) -> None:
    """Holds one case at a time, so it must be told their sizes."""
    start = json.dumps(results_to_json([], **header)).removesuffix("]}")
    share = fair_share(sizes, MAX_BYTES - len(start) - 2 * len(sizes) - 4)
    file.write(start.encode())
    file.writelines(f"{',' if at else ''}\n{thinned(text, share)}".encode() for at, text in enumerate(cases))
    file.write(b"\n]}\n")


def read_results(path: Path) -> tuple[Case, ...]:
    return config_files.read_validated(path, _cases_from_json, "results file", MAX_BYTES)


def _cases_from_json(tree: object) -> tuple[Case, ...]:
    if not isinstance(tree, dict) or "format_version" not in tree:
        raise ValueError('expected the key "format_version", which is missing; `boardrun bench --save` writes results')
    version = tree["format_version"]
    if type(version) is not int or version != FORMAT_VERSION:
        remedy = "; upgrade boardrun to read it" if type(version) is int and version > FORMAT_VERSION else ""
        raise ValueError(f"expected format_version {FORMAT_VERSION}, got {config_files.quote(version)}{remedy}")
    cases = config_files.validate_dataclasses(_RESULTS, tree).cases
    indices: dict[tuple[str, str, str], int] = {}
    for index, case in enumerate(cases):
        _check_case(case, f"cases[{index}]")
        if (first := indices.setdefault(case.key, index)) != index:
            raise ValueError(
                f"cases[{index}] has the name, function and device of cases[{first}] "
                f"({', '.join(map(config_files.quote, case.key))}), expected each case once; remove or rename one"
            )
    return cases


def _check_case(case: Case, place: str) -> None:
    if case.benchmark and not case.benchmark.samples:
        raise ValueError(f"{place}.benchmark.samples: expected at least one sample, got none")
    for where, number in _numbers(_CASE.dump_python(case), place):
        lowest = -(2**64) if where.rpartition(".")[2] in _SIGNED_FIELDS else 0
        if not lowest <= number < 2**64:  # false for NaN too
            wanted = "a finite number" if lowest else "a number from 0 to 2**64"
            raise ValueError(f"{where}: expected {wanted}, got {config_files.quote(number)}")


def _numbers(node: object, place: str) -> Iterator[tuple[str, float]]:
    if isinstance(node, int | float):
        yield place, node
    elif isinstance(node, dict):
        for key, value in node.items():
            yield from _numbers(value, f"{place}.{key}")
    elif isinstance(node, tuple):
        for index, value in enumerate(node):
            yield from _numbers(value, f"{place}[{index}]")
