"""A finished suite, as its reports show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from boardrun.lab.recovery import Mishap
from boardrun.results.comparison import Comparison
from boardrun.results.formatting import format_cycles
from boardrun.results.results_file import Case


@dataclass(frozen=True)
class Cell:
    """One case on one device."""

    case: Case
    change: Comparison | None
    """From the baseline, if there is one."""

    @property
    def status(self) -> Literal["passed", "failed", "error"]:
        """A case with the right outputs still fails if it has become slower, or cannot be held against the baseline."""
        if self.case.expect_failure:
            return "failed" if self.case.status == "passed" else "passed"
        verdict = self.change.verdict if self.change and self.case.status == "passed" else None
        return "failed" if verdict == "regression" else "error" if verdict == "refused" else self.case.status

    @property
    def lacks_verdict(self) -> bool:
        change = self.change
        return self.case.status == "passed" and bool(change and (change.verdict == "added" or change.is_unjudged))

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
            reason = "; ".join(change.notes) if change.is_unjudged else "it has no such case"
            return "\n".join(filter(None, [self.case.message, f"not judged against the baseline: {reason}"]))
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
    threshold: float | None
    """In percent, if there is a baseline."""
    finished: str
    """In ISO 8601."""
    label: str = ""
    mishaps: Sequence[Mishap] = ()
