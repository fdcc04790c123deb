"""`boardrun compile`"""

from pathlib import Path
from typing import Any

import click

import boardrun
from boardrun.cli import guard, options
from boardrun.util import file_kinds


@click.command("compile")
@click.argument("model_path", metavar="MODEL", type=options.FILE)
@options.output("The .vmfb to write.")
@options.device
@options.compiling
def compile_command(model_path: Path, output: Path, address: str | None, **settings: Any) -> None:
    """Compile a .mlir, .onnx, .tflite or .pt2 file for a device.

    Compiles on this machine, and never waits for a busy device. The file is the module that bench measures.
    """
    guard.check_output(output, file_kinds.MODULE)
    boardrun.compile(model_path, address, **settings).save(output)
