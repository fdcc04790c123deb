"""The finished cases of a suite, one to a line, written as they come so that they survive any end."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from boardrun.results.results_file import FORMAT_VERSION, Case, case_from_json, case_to_json
from boardrun.util.output_files import OutputFiles


def read_journal(path: Path) -> Iterator[Case]:
    """A line that was cut short, or that this release cannot read, only means running its case again."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as lines:
        for line in lines:
            try:
                record = json.loads(line)
                if record["format_version"] == FORMAT_VERSION:
                    yield case_from_json(record["case"])
            except (ValueError, LookupError, TypeError, RecursionError):
                continue


@contextlib.contextmanager
def journal(path: Path, kept: Iterable[Case]) -> Iterator[Callable[[Case], None]]:
    """Starts the file anew with `kept`, and yields a function that adds a case."""
    with OutputFiles() as files, files.open(path) as fresh:
        fresh.writelines(map(_line, kept))
    with path.open("ab") as file:

        def add(case: Case) -> None:
            file.write(_line(case))
            file.flush()

        yield add


def _line(case: Case) -> bytes:
    return f"{json.dumps({'format_version': FORMAT_VERSION, 'case': case_to_json(case)})}\n".encode()
