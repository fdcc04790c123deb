"""`boardrun compile`"""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

import boardrun
from boardrun.cli import guard, options, printing
from boardrun.util import file_kinds


@click.command("compile")
@click.argument("model_path", metavar="MODEL", type=options.FILE)
@options.output("The .vmfb to write.")
@options.device
@options.signature
@options.compile_flags
@options.sizes
@options.no_verify_ignored
def compile_command(
    model_path: Path,
    output: Path,
    address: str | None,
    ca: Path | None,
    signature: Path | None,
    compile_flags: Sequence[str],
    dims: Mapping[str, int] | None,
    dynamic: bool,
) -> None:
    """Compile a .mlir, .onnx or .tflite file for a device.

    Compiles on this machine, and never waits for a busy device.
    """
    from boardrun.client import model_file
    from boardrun.util.output_files import OutputFiles

    options.check_is_source(model_path)
    guard.check_output(output, file_kinds.MODULE)
    info = boardrun.info(address, ca=ca)
    file = model_file.prepare(
        model_path, info, signature=signature, compile_flags=compile_flags, dims=None if dynamic else dims
    )
    for warning in model_file.check_fits(file, info):
        printing.warn(warning)
    if file.fallback_note:
        printing.warn(f"{file.name}: {file.fallback_note}")
    with OutputFiles() as files, files.open(output) as target, model_file.open_content(file.content) as compiled:
        shutil.copyfileobj(compiled, target)
