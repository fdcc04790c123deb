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
    from boardrun.lab.outcome import Cell


@click.command("suite")
@click.argument("suite_path", metavar="SUITE", type=options.FILE)
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder for results.")
@click.option("--resume", is_flag=True, help="Run only the cases that are missing from that folder, or have changed.")
@options.wait
@options.sizes
@options.no_verify
def suite_command(suite_path: Path, out: Path, resume: bool, wait: float | None, **settings: Any) -> None:
    """Run many cases on many devices.

    SUITE is a TOML file. The folder gets results.json, junit.xml and report.html.
    """
    import logging

    from boardrun.lab.suite import run_suite
    from boardrun.lab.suite_file import read_suite
    from boardrun.links.endpoint import Caller
    from boardrun.util import progress

    suite = read_suite(suite_path, **settings)
    total, totals, statuses = len(suite.cases) * len(suite.devices), Counter[str](), set[Status]()

    def listen(cell: "Cell", error: Exception | None) -> None:
        totals[cell.status] += 1
        if cell.status != "passed":
            statuses.add(
                Status.WRONG_OUTPUT if cell.status == "failed" else explain(error)[0] if error else Status.BAD_INPUT
            )
        if cell.status != "passed" or not sys.stderr.isatty():
            click.echo(f"[{totals.total()}/{total}] {_describe(cell)}", err=True)
        advance(1)

    logging.getLogger("boardrun").setLevel(logging.WARNING)  # not a line for each upload
    with progress.step(suite_path.name, count=total) as advance:
        outcome = run_suite(suite, out, Caller(wait=wait), listen, resume=resume)
    summary = f"{totals['passed']} passed, {totals['failed']} failed, {totals['error']} ended in an error"
    if unjudged := sum(cell.lacks_verdict for cell in outcome.cells):
        summary += f"; {unjudged} could not be judged against the baseline"
    click.echo(f"{summary}; see {out / 'report.html'}")
    if statuses:
        sys.exit(min(statuses))


def _describe(cell: "Cell") -> str:
    case, benchmark = cell.case, cell.case.benchmark
    where = case.device if case.ran_on in ("", case.device) else f"{case.device} ({case.ran_on})"
    line = f"{cell.status if cell.status == 'passed' else cell.status.upper()} {case.name} on {where}"
    if cell.status == "passed" and benchmark and benchmark.median.cycles is not None:
        cycles = printing.format_cycles(benchmark.median.cycles, benchmark.cycle_source)
        line += f", {cycles} cycles ({benchmark.cycle_source})"
    return "\n    ".join(map(printable, [line, *cell.message.splitlines()]))
