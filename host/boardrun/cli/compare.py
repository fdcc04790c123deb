"""`boardrun compare`"""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from boardrun.cli import options, printing
from boardrun.cli.exits import Status
from boardrun.results.formatting import format_percent, format_thresholds
from boardrun_proto.errors import InputError
from boardrun_proto.text import printable

if TYPE_CHECKING:
    from boardrun.results.comparison import Comparison
    from boardrun.results.results_file import Case

_TEXT_COLUMNS = ("name", "function", "device", "measure", "verdict")
_HEADER = (*_TEXT_COLUMNS, "old", "new", "change", "95% interval")


@click.command("compare")
@click.argument("old_path", metavar="OLD", type=options.FILE)
@click.argument("new_path", metavar="NEW", type=options.FILE)
@options.number(
    "--threshold",
    "PERCENT",
    "A change up to this size is no regression. Default: a case's own, else 2, or 10 for what is measured by time.",
)
@click.option(
    "--strict/--no-strict",
    default=True,
    help="Whether a case that is missing, is new and fails, or cannot be judged is a failure. It is by default.",
)
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@options.as_json
def compare_command(
    old_path: Path, new_path: Path, threshold: float | None, strict: bool, markdown: bool, as_json: bool
) -> None:
    """Compare two files of saved results.

    The exit status is 0 only if every case is known to be no slower than the threshold allows.
    """
    from boardrun.results.comparison import compare_cases, strict_faults, thresholds_of
    from boardrun.results.large_files import read_condensed

    if markdown and as_json:
        raise click.UsageError("expected --markdown or --json, got both")
    old, new = read_condensed(old_path), read_condensed(new_path)
    if not {case.key for case in old} & {case.key for case in new}:
        raise InputError(
            "expected a case with the same name, function and device in both files, found none; "
            f"give the models one file name, and write the device the same way\n"
            f"  {old_path} has {_list(old)}\n  {new_path} has {_list(new)}"
        )
    comparisons = compare_cases(old, new, threshold)
    thresholds = thresholds_of(comparisons) if threshold is None else [threshold]
    if as_json:
        shared = thresholds[0] if len(thresholds) == 1 else None
        printing.print_json({"threshold": shared, "cases": list(map(asdict, comparisons))})
    elif markdown:
        _print_markdown(comparisons, thresholds)
    else:
        _print_text(comparisons, thresholds)

    if refused := [case for case in comparisons if case.verdict == "refused"]:
        reasons = "".join(f"\n  {_title(case)}: {printable('; '.join(case.notes))}" for case in refused)
        raise InputError(
            "unlike measurements do not compare; "
            f"measure both on one kind of device, with the same shapes and options{reasons}"
        )
    faults = strict_faults(comparisons, old, new) if strict else []
    for case, fault in faults:
        click.echo(f"error: {_title(case)} {fault}", err=True)
    if faults or any(case.verdict in ("regression", "broken") for case in comparisons):
        sys.exit(Status.WRONG_OUTPUT)


def _print_text(comparisons: Sequence["Comparison"], thresholds: Sequence[float]) -> None:
    printing.print_table(_HEADER, map(_row, comparisons), left=len(_TEXT_COLUMNS))
    for case in comparisons:
        if case.notes:
            click.echo("\n  ".join([f"\n{_title(case)}:", *map(printable, case.notes)]))
    click.echo(f"\n{_summary(comparisons, thresholds)}")


def _print_markdown(comparisons: Sequence["Comparison"], thresholds: Sequence[float]) -> None:
    click.echo(f"{_summary(comparisons, thresholds)}\n")
    rule = ["---" if column in _TEXT_COLUMNS else "--:" for column in _HEADER]
    for row in (_HEADER, rule, *map(_markdown_row, comparisons)):
        click.echo(f"| {' | '.join(row)} |")
    for case in comparisons:
        if case.notes:
            click.echo("\n- ".join([f"\nNotes on {_code(_title(case))}:", *map(_code, map(printable, case.notes))]))


def _markdown_row(case: "Comparison") -> list[str]:
    name, function, device, measure, verdict, *figures = _row(case)
    texts = [_code(text).replace("|", r"\|") for text in (name, function, device, measure)]
    if case.is_unjudged or verdict in ("regression", "broken", "refused", "removed"):
        verdict = f"**{verdict}**"
    return [*texts, verdict, *(figure.replace("~", r"\~") for figure in figures)]


def _code(text: str) -> str:
    """In a code span, nothing is markup, HTML, a link or a mention."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def _row(case: "Comparison") -> list[str]:
    if case.metric == "cycles":
        measure = f"cycles ({case.cycle_source}, {case.cycle_scope})"
        medians = [printing.format_cycles(median, str(case.cycle_source)) for median in (case.old, case.new)]
    else:
        measure = case.metric or "-"
        medians = ["-" if median is None else f"{median:,.1f}" for median in (case.old, case.new)]
    return [
        *map(printable, (case.name, case.function, case.device, measure)),
        case.shown_verdict,
        *medians,
        format_percent(case.change_percent),
        " to ".join(map(format_percent, case.interval_percent or [None])),
    ]


def _summary(comparisons: Sequence["Comparison"], thresholds: Sequence[float]) -> str:
    counts = Counter(case.shown_verdict for case in comparisons)
    cases = f"Cases: {', '.join(f'{count} {verdict}' for verdict, count in counts.items())}."
    return f"Threshold {format_thresholds(thresholds)}. {cases}" if thresholds else cases


def _title(case: "Case | Comparison") -> str:
    return printable(f"{case.name} ({case.function}) on {case.device}")


def _list(cases: Sequence["Case"]) -> str:
    return ", ".join(map(_title, cases[:3])) + (f" and {len(cases) - 3} more" if cases[3:] else "") or "no cases"
