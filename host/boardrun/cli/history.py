"""`boardrun history`"""

from collections.abc import Sequence
from pathlib import Path

import click

from boardrun.cli import guard, options, printing
from boardrun.util import file_kinds
from boardrun.util.output_files import OutputFiles
from boardrun.util.plurals import counted
from boardrun_proto.text import printable


@click.command("history")
@click.argument("paths", metavar="RESULTS...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE.html", help="The page to write.")
@options.number("--threshold", "PERCENT", "Smaller changes count only as creep. Default: 2.")
@options.as_json
def history_command(paths: Sequence[Path], output: Path | None, threshold: float | None, as_json: bool) -> None:
    """Chart many runs' results, and find lasting changes and slow creep.

    RESULTS are files from `bench --save`, `suite` or pytest, or folders of them, in any order.
    """
    from boardrun.lab.history.page import short_label, write_history
    from boardrun.lab.history.runs import read_runs
    from boardrun.lab.history.series import find_series, series_to_json
    from boardrun.results.comparison import USUAL_THRESHOLD

    if not (output or as_json):
        raise click.UsageError("expected -o FILE.html, or --json")
    guard.check_output(output, file_kinds.PAGE)
    runs, threshold = read_runs(paths), USUAL_THRESHOLD if threshold is None else threshold
    found = find_series(runs, threshold)
    if output:
        with OutputFiles() as files, files.open(output) as file:
            write_history(file, found, runs, threshold)
    if as_json:
        printing.print_json({"threshold": threshold, "cases": [series_to_json(series, runs) for series in found]})
        return
    for series in found:
        news = [
            f"{'a count that does not compare' if change.percent is None else f'{change.percent:+.1f}%'} "
            f"at {short_label(runs[change.run].label)}"
            for change in series.changes
        ]
        news += [f"{series.creep_percent:+.1f}% of creep"] if series.creep_percent else []
        news += [f"{trouble} in the latest run"] if (trouble := series.trouble_in(len(runs) - 1)) else []
        if news:
            click.echo(printable(f"{series.key[0]} on {series.key[2]}: {', '.join(news)}"))
    click.echo(f"{counted(len(runs), 'run')} of {counted(len(found), 'case')}; see {output}")
