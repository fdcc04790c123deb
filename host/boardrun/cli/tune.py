"""`boardrun tune`"""

import logging
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from boardrun.cli import guard, options, printing
from boardrun.cli.exits import Status
from boardrun.util.notices import log
from boardrun.util.output_files import is_stream
from boardrun_proto.text import printable, shorten

if TYPE_CHECKING:
    from boardrun.workflows.tuning.candidates import Goal
    from boardrun.workflows.tuning.search import Trial, Tuning

_DEFAULT_BUDGET = 300
_MOST_ROWS = 30


@click.command("tune")
@click.argument("model_path", metavar="MODEL", type=options.FILE)
@options.output("The file of flags to write, for --compile-flag=@FILE.")
@options.device
@options.calling
@click.option(
    "--goal", type=click.Choice(["cycles", "size"]), default="cycles", help="What to minimize. Default: cycles."
)
@options.number(
    "--budget", "SECONDS", f"Start no further work after this time. Default: {_DEFAULT_BUDGET}.", zero_allowed=False
)
@options.loading
@options.wait
@options.as_json
def tune_command(
    model_path: Path,
    output: Path,
    address: str | None,
    ca: Path | None,
    function: str | None,
    inputs: Sequence[str],
    cast: bool,
    timeout: float | None,
    goal: "Goal",
    budget: float | None,
    wait: float | None,
    as_json: bool,
    **loading: Any,
) -> None:
    """Search for the compile flags with which a model is cheapest.

    MODEL is a .mlir, .onnx or .tflite file. Every candidate's outputs are verified. Ctrl-C keeps the best so far.
    Flags that are already in the output file stay, unless they are beaten.
    """
    from boardrun.compiler.build import checked_flags
    from boardrun.compiler.dependencies import flag_files
    from boardrun.workflows.compile import checked_source
    from boardrun.workflows.concurrently import distinct_addresses
    from boardrun.workflows.tuning.saved_flags import SavedFlags
    from boardrun.workflows.tuning.search import Search, WrongDefaultError
    from boardrun.workflows.tuning.trials import Subject

    checked_source(model_path)
    own = loading["compile_flags"] = checked_flags(loading["compile_flags"])  # they may come from the output file
    saved = SavedFlags(output, own, reads=[*guard.files_read_besides_flags(), *flag_files(own)])
    dims = loading["dims"]
    (address,) = distinct_addresses([address] if address else [])
    subject = Subject(model_path, address, {"wait": wait, "ca": ca}, loading, function, inputs, cast, dims, timeout)

    def listen(trial: "Trial") -> None:
        log.setLevel(logging.ERROR)  # from here on, one line for each candidate
        saved.note(trial)
        if trial.is_best and trial.flags and not is_stream(output):  # a pipe gets only the last
            saved.save(trial.flags)
        click.echo(f"[{len(search.found.trials)}] {_describe(trial, search.found)}", err=True)

    search, is_interrupted = Search(subject, goal, listen), False
    try:
        search.run(budget or _DEFAULT_BUDGET, saved.earlier)
    except WrongDefaultError as error:
        click.echo(
            f"error: {model_path} is wrong on {address} before any tuning: {printable(str(error), keep=chr(10))}",
            err=True,
        )
        sys.exit(Status.WRONG_OUTPUT)
    except KeyboardInterrupt:
        if not search.found.trials:
            raise
        is_interrupted = True
    # A search that was cut short without a winner may not even have measured the earlier flags.
    leaves_file = is_interrupted and saved.earlier and not search.found.flags
    if leaves_file:
        click.echo(f"interrupted before there was a winner, so {output} stays as it was", err=True)
    else:
        saved.save(search.found.flags)
    if as_json:
        printing.print_json(_as_json(search.found, own) | {"goal": goal, "interrupted": is_interrupted})
    else:
        _print_report(search.found, own, output)
    if is_interrupted:
        sys.exit(Status.INTERRUPTED)


def _figure(cost: float, found: "Tuning") -> str:
    return f"{printing.format_cycles(cost, found.cycle_source if found.unit == 'cycles' else '')} {found.unit}"


def _describe(trial: "Trial", found: "Tuning") -> str:
    flags = shlex.join(trial.flags) or "the default"
    if trial.cost is None:
        return f"dropped: {flags}: {shorten(printable(trial.dropped))}"
    remark = ", the best so far" if trial.is_best and trial.flags else ""
    return f"{_figure(trial.cost, found)}{remark}: {flags}"


def _layer_rows(found: "Tuning") -> list[tuple[str, str, float | None, float | None]]:
    """A layer lacks a figure on the side where it is fused with another."""
    before, after = found.layers_before, found.layers_after
    return [(*layer, before.get(layer), after.get(layer)) for layer in {**before, **after}]


def _as_json(found: "Tuning", own: Sequence[str]) -> dict[str, Any]:
    names = ("inputs", "before", "after", "unit", "cycle_source", "cycle_scope", "reference")
    return {name: getattr(found, name) for name in names} | {
        "flags": [*own, *found.flags],
        "tried": len(found.trials),
        "dropped": [{"flags": each.flags, "reason": each.dropped} for each in found.trials if each.dropped],
        "layers": [dict(zip(("name", "operator", "before", "after"), row, strict=True)) for row in _layer_rows(found)],
        "layer_unit": found.layer_unit,
    }


def _print_report(found: "Tuning", own: Sequence[str], output: Path) -> None:
    def cells(name: str, operator: str, *costs: float | None) -> list[str]:
        figures = ("-" if cost is None else f"{cost:,.{int(found.layer_unit == 'usecs')}f}" for cost in costs)
        return [printing.short_name(name), printable(operator), *figures]

    if rows := sorted(_layer_rows(found), key=lambda row: -max(row[2] or 0, row[3] or 0)):
        if len(rest := rows[_MOST_ROWS:]) > 1:
            sums = sum(row[2] or 0 for row in rest), sum(row[3] or 0 for row in rest)
            rows[_MOST_ROWS:] = [(f"({len(rest)} more)", "", *sums)]
        header = ("layer", "operator", f"{found.layer_unit} before", f"{found.layer_unit} after")
        printing.print_table(header, (cells(*row) for row in rows), left=2)
        click.echo()
    dropped = sum(bool(trial.dropped) for trial in found.trials)
    gain = f", which is {1 - found.after / found.before:.1%} less" if found.after < found.before else ""
    printing.print_rows(
        [
            ("inputs", ", ".join(found.inputs)),
            ("before", _figure(found.before, found)),
            ("after", _figure(found.after, found) + gain),
            ("cycles", printing.describe_counting(found.cycle_source, found.cycle_scope) * (found.unit == "cycles")),
            ("tried", f"{len(found.trials)} with the default, and {dropped} dropped"),
            ("verified", f"against {found.reference}" if found.reference else "only against the default's outputs"),
            ("flags", shlex.join([*own, *found.flags]) or "none, since nothing was better than the default"),
            ("use", shlex.quote(f"--compile-flag=@{output}")),
        ]
    )
