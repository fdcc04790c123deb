"""`boardrun tune`"""

import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import boardrun
from boardrun.cli import options, printing
from boardrun.cli.exits import Status
from boardrun.util.notices import log

_MOST_ROWS = 30


@click.command("tune")
@click.argument("model_path", metavar="MODEL", type=options.FILE)
@options.output("The file of flags to write, for --compile-flag=@FILE.")
@options.device
@options.calling
@click.option(
    "--goal", type=click.Choice(["cycles", "size"]), default="cycles", help="What to minimize. Default: cycles."
)
@options.number("--budget", "SECONDS", "Start no further work after this time. Default: 300.", zero_allowed=False)
@options.loading
@options.wait
@options.as_json
def tune_command(model_path: Path, output: Path, address: str | None, as_json: bool, **settings: Any) -> None:
    """Search for the compile flags with which a model is cheapest.

    MODEL is a .mlir, .onnx, .tflite or .pt2 file. Every candidate's outputs are verified. Ctrl-C keeps the best so far.
    Flags that are already in the output file stay, unless they are beaten.
    """
    from boardrun.workflows.tuning.outcome import describe_last_trial, tuning_blocks

    def on_trial(so_far: boardrun.Tuning) -> None:
        log.setLevel(logging.ERROR)  # from here on, one line for each candidate
        click.echo(describe_last_trial(so_far), err=True)

    found = boardrun.tune(model_path, address, output=output, on_trial=on_trial, **settings)
    if not found.output:
        click.echo(f"interrupted before there was a winner, so {output} stays as it was", err=True)
    if as_json:
        printing.print_json(_as_json(found))
    else:
        printing.show(*tuning_blocks(found, _MOST_ROWS))
    if found.interrupted:
        sys.exit(Status.INTERRUPTED)


def _as_json(found: "boardrun.Tuning") -> dict[str, Any]:
    names = ("inputs", "before", "after", "unit", "cycle_source", "cycle_scope", "reference", "flags")
    return {name: getattr(found, name) for name in names} | {
        "tried": len(found.trials),
        "dropped": [{"flags": each.flags, "reason": each.dropped} for each in found.trials if each.dropped],
        "layers": list(map(asdict, found.layers)),
        "layer_unit": found.layer_unit,
        "goal": found.goal,
        "interrupted": found.interrupted,
    }
