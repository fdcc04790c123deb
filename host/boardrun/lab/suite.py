"""Runs a suite into its output folder."""

import datetime
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import filelock

from boardrun.device import Device
from boardrun.lab import cases, html_report, junit
from boardrun.lab.inventory import Entry
from boardrun.lab.journal import journal, read_journal
from boardrun.lab.outcome import Cell, SuiteOutcome
from boardrun.lab.sharing import Sharing
from boardrun.lab.suite_file import Suite
from boardrun.links import Caller
from boardrun.measuring.comparison import compare_cases
from boardrun.measuring.results_file import Case, read_results, write_results
from boardrun_proto.errors import Error, InputError

_JOURNAL, _RESULTS, _JUNIT, _REPORT = "finished.jsonl", "results.json", "junit.xml", "report.html"
Job = tuple[int, str]  # the index of a case, and a device
# Gets each cell once: those kept from before, and then the others, with the exception behind an error.
Listener = Callable[[Cell, Exception | None], None]


def run_suite(suite: Suite, out: Path, caller: Caller, listen: Listener, *, resume: bool) -> SuiteOutcome:
    baseline = {case.key: case for case in read_results(suite.baseline)} if suite.baseline else None
    jobs = {
        (at, device): suite.fingerprint(spec, device) for at, spec in enumerate(suite.cases) for device in suite.devices
    }
    cells: dict[Job, Cell] = {}

    def finish(job: Job, case: Case, error: Exception | None = None) -> None:
        cells[job] = _judge(case, baseline, suite.threshold, suite.cases[job[0]].benchmark is not None)
        listen(cells[job], error)

    with _claimed(out, suite.baseline):
        earlier = {(case.fingerprint, case.device): case for case in read_journal(out / _JOURNAL)} if resume else {}
        for job, fingerprint in jobs.items():
            if (case := earlier.get((fingerprint, job[1]))) and case.status != "error":
                finish(job, case)
        missing = [job for job in jobs if job not in cells]
        with (
            journal(out / _JOURNAL, (cell.case for cell in cells.values())) as record,
            closing(_outcomes(suite, missing, caller)) as outcomes,
        ):
            for job, found in outcomes:
                spec, error = suite.cases[job[0]], found if isinstance(found, Exception) else None
                if isinstance(found, Exception):
                    message = str(found) if isinstance(found, Error | OSError) else repr(found)
                    found = Case(spec.name, spec.function or "", "", None, "error", message)
                record(case := replace(found, device=job[1], fingerprint=jobs[job]))
                finish(job, case, error)
        now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        threshold = None if baseline is None else suite.threshold
        outcome = SuiteOutcome(suite.path.stem, suite.devices, [cells[job] for job in jobs], threshold, now)
        write_results(out / _RESULTS, _with_functions([cell.case for cell in outcome.cells], baseline or {}))
        junit.write_junit(out / _JUNIT, outcome)
        html_report.write_report(out / _REPORT, outcome)
    return outcome


@contextmanager
def _claimed(out: Path, baseline: Path | None) -> Iterator[None]:
    """Removes an earlier run's reports, which a run that is cut short would leave to be taken for its own."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(out / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another suite is writing to {out}; name another folder with --out") from None
    with lock:
        for path in (out / _RESULTS, out / _JUNIT, out / _REPORT):
            if path.exists() and not (baseline and path.samefile(baseline)):
                path.unlink()
        yield


def _outcomes(suite: Suite, jobs: Sequence[Job], caller: Caller) -> Generator[tuple[Job, Case | Exception], None, None]:
    unchecked = sorted({at for at, _ in jobs if suite.cases[at].expected_outputs is None}) if suite.reference else []
    # The reference's outputs wait on disk, in a folder that only this process writes.
    with tempfile.TemporaryDirectory(prefix="boardrun-reference-") as folder:

        def record_reference(at: int, _: Entry, device: Device) -> None:
            Path(folder, str(at)).write_bytes(pickle.dumps(cases.reference_outputs(suite, suite.cases[at], device)))

        def run(job: Job, board: Entry, device: Device) -> Case:
            file = Path(folder, str(job[0]))
            reference = pickle.loads(file.read_bytes()) if file.exists() else None
            return replace(cases.run_case(suite, suite.cases[job[0]], device, reference), ran_on=board.name)

        failures: dict[int, Exception] = {}
        if suite.reference:
            with closing(
                Sharing({suite.reference: unchecked}, suite.boards, record_reference, caller).outcomes()
            ) as done:
                for at, error in done:
                    if error:
                        kind = type(error) if isinstance(error, Error) else Error
                        failures[at] = kind(f"the reference, {suite.reference}, gave no outputs: {error}")
        yield from ((job, failures[job[0]]) for job in jobs if job[0] in failures)
        by_device: dict[str, list[Job]] = {device: [] for device in suite.devices}
        for job in jobs:
            if job[0] not in failures:
                by_device[job[1]].append(job)
        yield from Sharing(by_device, suite.boards, run, caller).outcomes()


def _judge(
    case: Case, baseline: Mapping[tuple[str, str, str], Case] | None, threshold: float, is_benchmark: bool
) -> Cell:
    if baseline is None:
        return Cell(case, None)
    (change,) = compare_cases([baseline[case.key]] if case.key in baseline else [], [case], threshold)
    return Cell(case, change if is_benchmark or change.verdict != "refused" else replace(change, verdict="no verdict"))


def _with_functions(results: Sequence[Case], baseline: Mapping[tuple[str, str, str], Case]) -> list[Case]:
    """A case that never loaded does not know its function, by which `compare` matches it."""
    known = {case.name: case.function for case in (*baseline.values(), *results) if case.benchmark}
    return [case if case.benchmark else replace(case, function=known.get(case.name, case.function)) for case in results]
