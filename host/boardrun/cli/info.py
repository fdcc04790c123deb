"""`boardrun info`"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import boardrun
from boardrun.cli import exits, options, printing


@click.command("info")
@click.argument("model_path", metavar="[MODEL]", type=options.FILE, required=False)
@options.device
@options.signature
@options.compile_flags
@options.sizes
@options.no_verify_ignored
@options.as_json
def info_command(
    model_path: Path | None,
    address: str | None,
    ca: Path | None,
    signature: Path | None,
    compile_flags: Sequence[str],
    dims: Mapping[str, int] | None,
    dynamic: bool,
    as_json: bool,
) -> None:
    """Describe this host and a device, and say what is wrong with them. Paste it into a report of a bug.

    With MODEL, also lists its functions and the memory that it needs there, and checks that it fits.
    Never waits for a busy device, and measures nothing on it.
    """
    if model_path is None and (signature or compile_flags or dims):
        raise click.UsageError("--dims, --signature and --compile-flag need a MODEL")
    compiling: dict[str, Any] = {}
    if model_path:
        compiling = {"signature": signature, "compile_flags": compile_flags, "dims": None if dynamic else dims}
    found = boardrun.diagnose(address, model_path, ca=ca, **compiling)
    if found.error:
        click.echo(f"error: {found.error}", err=True)  # first, so that a terminal too shows the remedies last
    if as_json:
        printing.print_json(found.as_json())
    else:
        click.echo(found)
    if found.error:
        sys.exit(exits.explain(found.error)[0])
