"""The finished cases of a suite, one to a line, written as they come so that they survive any end.

Their samples wait here, and not in memory, until the results are written.
"""

import contextlib
import json
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

from boardrun.results import results_file
from boardrun.results.large_files import ODD_JSON, condensed_from_json
from boardrun.results.results_file import FORMAT_VERSION, Case, encode_case
from boardrun.results.thinning import thinned
from boardrun.util.output_files import OutputFiles, writing

_LINE_START, _LINE_END = f'{{"format_version": {FORMAT_VERSION}, "case": ', "}\n"


def read_journal(path: Path) -> Iterator[tuple[Case, Any]]:
    """Each case, condensed and as JSON. A line that was cut short, or is unreadable, only means running it again."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as lines:
        for line in lines:
            try:
                record = json.loads(line)
                if record["format_version"] != FORMAT_VERSION:
                    continue
                case = condensed_from_json(record["case"])
            except ODD_JSON:
                continue
            yield case, record["case"]


class Journal:
    def __init__(self, path: Path, expected_cases: int, keep: Callable[[Case], bool] | None) -> None:
        """Starts the file anew, with those of its cases that `keep` accepts."""
        self._path, self._share = path, results_file.MAX_BYTES // max(expected_cases, 1)
        self._spans: dict[Hashable, tuple[int, int]] = {}
        self._size = 0
        with OutputFiles() as files, files.open(path) as fresh:
            for case, fields in read_journal(path) if keep else ():
                if keep and keep(case):
                    fresh.write(self._line(case, json.dumps(fields)))

    def add(self, case: Case) -> None:
        text = encode_case(case)
        if self._size > results_file.MAX_BYTES:  # the results will be thinned anyway, and the disk has an end
            text = thinned(text, self._share)
        with writing(self._path, "; once that is mended, --resume goes on from here"), self._path.open("ab") as file:
            file.write(self._line(case, text))

    def size_of(self, case: Case) -> int:
        return self._spans[case.name, case.device][1]

    def text_of(self, case: Case) -> str:
        start, size = self._spans[case.name, case.device]
        with self._path.open("rb") as file:
            file.seek(start)
            return file.read(size).decode()

    def _line(self, case: Case, text: str) -> bytes:
        self._spans[case.name, case.device] = self._size + len(_LINE_START), len(text)
        self._size += len(line := f"{_LINE_START}{text}{_LINE_END}".encode())
        return line
