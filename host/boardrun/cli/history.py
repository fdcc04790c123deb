"""`boardrun history`"""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

import boardrun
from boardrun.cli import options, printing


@click.command("history")
@click.argument("paths", metavar="RESULTS...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE.html", help="The page to write.")
@options.number("--threshold", "PERCENT", "Smaller changes count only as creep. Default: 2.")
@options.as_json
def history_command(paths: Sequence[Path], output: Path | None, threshold: float | None, as_json: bool) -> None:
    """Chart many runs' results, and find lasting changes and slow creep.

    RESULTS are files from `bench --save`, `suite` or pytest, or folders of them, in any order.
    """
    from boardrun.lab.history.report import history_blocks

    if not (output or as_json):
        raise click.UsageError("expected -o FILE.html, or --json")
    found = boardrun.history(paths, output, threshold=threshold)
    if as_json:
        printing.print_json({"threshold": found.threshold, "cases": list(map(asdict, found.cases))})
    else:
        printing.show(*history_blocks(found))
        click.echo(f"see {output}")
