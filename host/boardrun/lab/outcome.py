"""A finished suite, as its reports show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from boardrun.lab.recovery import Mishap
from boardrun.results.case import Case
from boardrun.results.comparison import CaseComparison
from boardrun.results.formatting import format_cycles

MISSING = "the baseline has this case, but the suite does not; put it back, or renew the baseline"


@dataclass(frozen=True)
class Cell:
    """One case on one device."""

    case: Case
    change: CaseComparison | None
    """From the baseline, if there is one."""
    is_strict: bool = True

    @property
    def status(self) -> Literal["passed", "failed", "error"]:
        """A case with the right outputs still fails if it has become slower, or cannot be held against the baseline."""
        if self.case.expect_failure:
            return "failed" if self.case.status == "passed" else "passed"
        if self.case.status != "passed" or not self.change:
            return self.case.status
        if self.change.verdict == "refused":
            return "error"
        if self.change.verdict == "regression" or (self.is_strict and self.lacks_verdict):
            return "failed"
        return "passed"

    @property
    def lacks_verdict(self) -> bool:
        return self.case.status == "passed" and self.change is not None and self.change.is_unjudged

    @property
    def is_new(self) -> bool:
        """Whether it passed, and the baseline has nothing that it could be slower than."""
        return self.case.status == "passed" and self.change is not None and self.change.verdict == "added"

    @property
    def has_failed_as_expected(self) -> bool:
        return self.case.expect_failure and self.case.status != "passed"

    @property
    def message(self) -> str:
        change = self.change
        if self.has_failed_as_expected:
            return f"it failed, as expected: {self.case.message}"
        if self.case.expect_failure:
            return "it passed, but expect_failure is set; remove that key if the fault is mended"
        if self.lacks_verdict:
            assert change
            reason = f"it could not be judged against the baseline: {'; '.join(change.notes)}"
            return "\n".join(filter(None, [reason, self.case.message]))
        if self.is_new:
            return "\n".join(filter(None, [self.case.message, "the baseline has no such case"]))
        if change is None or self.status == self.case.status:
            return self.case.message
        if change.verdict == "refused":
            return f"it cannot be compared with the baseline: {'; '.join(change.notes)}"
        source = str(change.cycle_source) if change.metric == "cycles" else "wall time"
        old, new = (format_cycles(figure, source) for figure in (change.old, change.new))
        summary = f"{change.metric} rose by {change.change_percent:.1f}%, from {old} to {new} ({source})"
        return "\n".join(filter(None, [summary, self.case.message, *change.notes]))


@dataclass(frozen=True)
class SuiteOutcome:
    name: str
    devices: Sequence[str]
    cells: Sequence[Cell]
    """By case, and then by device, in the order of the suite's file."""
    finished: str
    """In ISO 8601."""
    label: str = ""
    mishaps: Sequence[Mishap] = ()
    missing: Sequence[Case] = ()
    """The cases that only the baseline has, each of which fails a strict suite. Otherwise it is empty."""
    is_written: bool = True
    """False if its reports were left unwritten, so as not to replace those of a run that had results."""
