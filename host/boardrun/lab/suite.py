"""Runs a suite into its output folder."""

import datetime
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import filelock

from boardrun.client.device_info import DeviceInfo
from boardrun.client.session import Session
from boardrun.lab import html_report, junit
from boardrun.lab.cases import CaseRunner
from boardrun.lab.journal import journal, read_journal
from boardrun.lab.outcome import Cell, SuiteOutcome
from boardrun.lab.scheduler import BOARD_FAULTS, Scheduler
from boardrun.lab.suite_file import CaseSpec, Suite
from boardrun.links.endpoint import Caller
from boardrun.links.inventory import Entry
from boardrun.results.comparison import compare_cases
from boardrun.results.results_file import Case, read_results, write_results
from boardrun_proto.errors import Error, InputError

_JOURNAL, _RESULTS, _JUNIT, _REPORT = "finished.jsonl", "results.json", "junit.xml", "report.html"
Job = tuple[int, str]  # the index of a case, and a device
_Ran = tuple[Case, Exception | None]  # on a board, with the exception behind an error
# Gets each cell once: those kept from before, and then the others, with the exception behind an error.
Listener = Callable[[Cell, Exception | None], None]


def run_suite(suite: Suite, out: Path, caller: Caller, listen: Listener, *, resume: bool) -> SuiteOutcome:
    baseline = _read_baseline(suite, out)
    jobs = [(at, device) for at in range(len(suite.cases)) for device in suite.devices]
    cells: dict[Job, Cell] = {}

    def finish(job: Job, case: Case, error: Exception | None = None) -> None:
        cells[job] = _judge(case, baseline, suite.threshold, suite.cases[job[0]].benchmark is not None)
        listen(cells[job], error)

    with _claimed(out):
        earlier = {(case.name, case.device): case for case in read_journal(out / _JOURNAL)} if resume else {}
        for at, device in jobs:
            if (case := earlier.get((suite.cases[at].name, device))) and _still_holds(case, suite, suite.cases[at]):
                finish((at, device), case)
        missing = [job for job in jobs if job not in cells]
        with (
            journal(out / _JOURNAL, (cell.case for cell in cells.values())) as record,
            closing(_outcomes(suite, missing, caller)) as outcomes,
        ):
            for job, found in outcomes:
                if isinstance(found, Exception):
                    found = _error_case(suite.cases[job[0]], found), found
                case, error = found
                record(case := replace(case, device=job[1]))
                finish(job, case, error)
        now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        threshold = None if baseline is None else suite.threshold
        outcome = SuiteOutcome(suite.path.stem, suite.devices, [cells[job] for job in jobs], threshold, now)
        write_results(out / _RESULTS, _with_functions([cell.case for cell in outcome.cells], baseline or {}))
        junit.write_junit(out / _JUNIT, outcome)
        html_report.write_report(out / _REPORT, outcome)
    return outcome


def _read_baseline(suite: Suite, out: Path) -> dict[tuple[str, str, str], Case] | None:
    if suite.baseline is None:
        return None
    if suite.baseline.resolve() == (out / _RESULTS).resolve():
        raise InputError(f"suite {suite.path}: baseline: this run would overwrite {suite.baseline}; copy it elsewhere")
    results, names = read_results(suite.baseline), {spec.name for spec in suite.cases}
    if not any(case.name in names and case.device in suite.devices for case in results):
        raise InputError(f"suite {suite.path}: baseline: {suite.baseline} has none of these cases on these devices")
    return {case.key: case for case in results}


def _still_holds(case: Case, suite: Suite, spec: CaseSpec) -> bool:
    boards = (board for board in suite.boards[case.device] if board.name == case.ran_on)
    is_result = case.status != "error" and bool(case.fingerprint)
    return is_result and any(case.fingerprint == suite.fingerprint(spec, board) for board in boards)


def _error_case(spec: CaseSpec, error: Exception) -> Case:
    message = str(error) if isinstance(error, Error | OSError) else repr(error)
    return Case(spec.name, spec.function or "", "", None, "error", message)


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    """Removes an earlier run's reports, which a run that is cut short would leave to be taken for its own."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(out / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another suite is writing to {out}; name another folder with --out") from None
    with lock:
        for path in (out / _RESULTS, out / _JUNIT, out / _REPORT):
            path.unlink(missing_ok=True)
        yield


def _outcomes(suite: Suite, jobs: Sequence[Job], caller: Caller) -> Generator[tuple[Job, _Ran | Exception], None, None]:
    unchecked = sorted({at for at, _ in jobs if suite.cases[at].expected_outputs is None}) if suite.reference else []
    # The reference's outputs wait on disk, in a folder that only this process writes.
    with tempfile.TemporaryDirectory(prefix="boardrun-reference-") as folder:
        made_by, runner = dict[int, str](), CaseRunner(suite)

        def compile_cases(jobs: Sequence[Job], info: DeviceInfo) -> None:
            runner.compile((suite.cases[at] for at, _ in jobs), info)

        def record_reference(job: Job, board: Entry, session: Session) -> None:
            at = job[0]
            Path(folder, str(at)).write_bytes(pickle.dumps(runner.reference_outputs(suite.cases[at], session)))
            made_by[at] = board.identity

        def run(job: Job, board: Entry, session: Session) -> _Ran:
            at, spec = job[0], suite.cases[job[0]]
            reference = pickle.loads(Path(folder, str(at)).read_bytes()) if at in made_by else None
            try:
                case = runner.run(spec, session, reference)
            except BOARD_FAULTS:
                raise
            except Exception as error:
                return replace(_error_case(spec, error), ran_on=board.name), error
            if case.status == "passed" and made_by.get(at) == board.identity:
                case = replace(case, message="this is the reference, so it was compared only with itself")
            # A board may stand here under the name that another device of the suite gives it.
            entry = next(entry for entry in suite.boards[job[1]] if entry.identity == board.identity)
            return replace(case, ran_on=entry.name, fingerprint=suite.fingerprint(spec, entry)), None

        failures: dict[int, Exception] = {}
        if suite.reference:
            wanted = {suite.reference: [(at, suite.reference) for at in unchecked]}
            with closing(Scheduler(wanted, suite.boards, record_reference, compile_cases, caller).outcomes()) as done:
                for (at, _), error in done:
                    if error:
                        kind = type(error) if isinstance(error, Error) else Error
                        failures[at] = kind(f"the reference, {suite.reference}, gave no outputs: {error}")
        yield from ((job, failures[job[0]]) for job in jobs if job[0] in failures)
        by_device: dict[str, list[Job]] = {device: [] for device in suite.devices}
        for job in jobs:
            if job[0] not in failures:
                by_device[job[1]].append(job)
        yield from Scheduler(by_device, suite.boards, run, compile_cases, caller).outcomes()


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
