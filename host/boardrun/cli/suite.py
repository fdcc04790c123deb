"""`boardrun suite`"""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from boardrun.cli import options, printing
from boardrun.cli.exits import Status, explain
from boardrun_proto.text import printable

if TYPE_CHECKING:
    from boardrun.lab.outcome import Cell, SuiteOutcome
    from boardrun.lab.suite_file import Suite


@click.command("suite")
@click.argument("suite_path", metavar="SUITE", type=options.FILE)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="The folder for results.")
@click.option("--resume", is_flag=True, help="Run only the cases that are missing from that folder, or have changed.")
@click.option(
    "--case", "only_cases", multiple=True, metavar="NAME", help="Run only this case; * is a wildcard. Repeatable."
)
@click.option(
    "-d",
    "--device",
    "only_devices",
    multiple=True,
    metavar="DEVICE",
    help="Use only this one of the suite's devices: an address, a name or tag:TAG, or the name of a board that has "
    "such a tag. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="Check the suite and list what would run. It needs no --out.")
@click.option(
    "--strict/--no-strict",
    default=True,
    help="Whether a case that the baseline cannot judge, or that only it has, is a failure. It is by default.",
)
@options.label
@options.wait
@options.sizes
@options.no_verify
def suite_command(
    suite_path: Path,
    out: Path | None,
    resume: bool,
    dry_run: bool,
    label: str | None,
    wait: float | None,
    **settings: Any,
) -> None:
    """Run many cases on many devices.

    SUITE is a TOML file. The folder gets results.json, junit.xml and report.html.
    """
    import logging

    from boardrun.cli.running import notice
    from boardrun.lab.outcome import MISSING
    from boardrun.lab.suite import run_suite
    from boardrun.lab.suite_file import read_suite
    from boardrun.links.endpoint import Caller
    from boardrun.results.labels import git_commit
    from boardrun.util import progress
    from boardrun.util.notices import log

    if dry_run:
        _print_plan(read_suite(suite_path, **settings), out, resume)
        return
    if not out:
        raise click.MissingParameter(param_hint="'--out'", param_type="option")
    suite, label = read_suite(suite_path, **settings), git_commit(suite_path.parent, Path()) if label is None else label
    total, totals, statuses = len(suite.cases) * len(suite.devices), Counter[str](), set[Status]()

    def listen(cell: "Cell", error: Exception | None) -> None:
        totals[cell.status] += 1
        if cell.status != "passed":
            statuses.add(
                Status.WRONG_OUTPUT if cell.status == "failed" else explain(error)[0] if error else Status.BAD_INPUT
            )
        if cell.status != "passed" or not sys.stderr.isatty():
            evidence = f"\n    evidence: {out / cell.case.evidence}" if cell.case.evidence else ""
            notice(f"[{totals.total()}/{total}] {_describe(cell)}{evidence}")
        advance(1)

    log.setLevel(logging.WARNING)  # not a line for each upload
    try:
        with progress.step(suite_path.name, count=total) as advance:
            outcome = run_suite(suite, out, Caller(wait=wait), listen, resume=resume, label=label)
    except (KeyboardInterrupt, SystemExit):
        notice(f"interrupted, with {total - totals.total()} of {total} cases unfinished; --resume goes on from here")
        raise
    for case in outcome.missing:
        notice(printable(f"MISSING {case.name} on {case.device}") + f"\n    {MISSING}")
        statuses.add(Status.WRONG_OUTPUT)
    ending = f"see {out / 'report.html'}" if outcome.is_written else f"the earlier reports in {out} stay as they were"
    click.echo(f"{_summary(outcome)}; {ending}")
    if statuses:
        sys.exit(min(statuses))


def _summary(outcome: "SuiteOutcome") -> str:
    totals = Counter(cell.status for cell in outcome.cells)
    remarks = {
        "could not be judged against the baseline": sum(cell.lacks_verdict for cell in outcome.cells),
        "not in the baseline": sum(cell.is_new for cell in outcome.cells),
        "only in the baseline": len(outcome.missing),
        "of those that passed failed as expected": sum(cell.has_failed_as_expected for cell in outcome.cells),
    }
    parts = [f"{totals['passed']} passed, {totals['failed']} failed, {totals['error']} ended in an error"]
    parts += (f"{count} {remark}" for remark, count in remarks.items() if count)
    parts += (f"{printable(each.name)} was {each.state}" for each in outcome.mishaps)
    return "; ".join(parts)


def _print_plan(suite: "Suite", out: Path | None, resume: bool) -> None:
    from boardrun.lab.suite import plan_suite

    rows = [
        (spec.name, device, ", ".join(board.name for board in suite.boards[device]), "keep" if is_kept else "run")
        for spec, device, is_kept in plan_suite(suite, out, resume=resume)
    ]
    printing.print_table(("case", "device", "boards", "would"), (list(map(printable, row)) for row in rows), left=4)


def _describe(cell: "Cell") -> str:
    case, benchmark = cell.case, cell.case.benchmark
    where = case.device if case.ran_on in ("", case.device) else f"{case.device} ({case.ran_on})"
    line = f"{cell.status if cell.status == 'passed' else cell.status.upper()} {case.name} on {where}"
    if cell.status == "passed" and benchmark and benchmark.median.cycles is not None:
        cycles = printing.format_cycles(benchmark.median.cycles, benchmark.cycle_source)
        line += f", {cycles} cycles ({benchmark.cycle_source})"
    return "\n    ".join(map(printable, [line, *cell.message.splitlines()]))
