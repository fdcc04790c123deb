"""The earlier results that a suite's cases are held against."""

from dataclasses import replace
from pathlib import Path

from boardrun.lab.outcome import Cell
from boardrun.lab.suite_file import CaseSpec, Suite
from boardrun.results.comparison import compare_cases
from boardrun.results.large_files import read_condensed
from boardrun.results.results_file import Case
from boardrun_proto.errors import InputError


class Baseline:
    """It is empty if the suite names none."""

    def __init__(self, suite: Suite, results: Path | None) -> None:
        """`results` is the file that this run will write."""
        path, self.threshold = suite.baseline, suite.threshold if suite.baseline else None
        if path and results and path.resolve() == results.resolve():
            raise InputError(f"suite {suite.path}: baseline: this run would overwrite {path}; copy it elsewhere")
        self.cases = {case.key: case for case in read_condensed(path)} if path else {}
        self._boards = {(case.name, case.device): case.ran_on for case in self.cases.values()}
        names, devices = {spec.name for spec in suite.cases}, set(suite.devices)
        if path and not (suite.is_narrowed or any(name in names and on in devices for name, on in self._boards)):
            raise InputError(f"suite {suite.path}: baseline: {path} has none of these cases on these devices")

    def board_of(self, name: str, device: str) -> str:
        return self._boards.get((name, device), "")

    def judge(self, case: Case, spec: CaseSpec) -> Cell:
        if self.threshold is None:
            return Cell(case, None)
        old = [self.cases[case.key]] if case.key in self.cases else []
        (change,) = compare_cases(old, [case], self.threshold if spec.threshold is None else spec.threshold)
        is_judged = spec.benchmark is not None or change.verdict != "refused"
        return Cell(case, change if is_judged else replace(change, verdict="no verdict"))
