"""`boardrun export`"""

from pathlib import Path
from typing import Any

import click

import boardrun
from boardrun.cli import options, printing


@click.command("export")
@click.argument("model_path", metavar="MODEL", type=options.FILE)
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder for NAME.h, NAME.c and example/.",
)
@click.option("--name", metavar="NAME", help="Of the files, and the start of each name in C. Default: the model's.")
@options.device
@options.function_and_inputs
@options.compiling
@options.parameters
@options.wait
@options.as_json
def export_command(model_path: Path, folder: Path, address: str | None, as_json: bool, **settings: Any) -> None:
    """Write a model as one header and one C file, and check them on an emulator.

    MODEL is a .vmfb, .mlir, .onnx, .tflite or .pt2 file. The C holds the kernels that bench measures, and needs no
    IREE and no heap. The self-test in DIR/example uses the values of --input, or else seeded ones.
    """
    exported = boardrun.export(model_path, folder, address, **settings)
    if as_json:
        printing.print_json(exported.as_json())
    else:
        click.echo(exported)
