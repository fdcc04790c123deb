"""`boardrun info`"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

import boardrun
from boardrun.cli import options, printing
from boardrun_proto.text import format_bytes

if TYPE_CHECKING:
    from boardrun.client.device_info import DeviceInfo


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
    """Describe a device, and whether a model fits it.

    With MODEL, also lists its functions and the memory that it needs there. Never waits for a busy device.
    """
    from boardrun.client import model_file
    from boardrun.tensors.dimensions import dynamic_dimensions

    if model_path is None and (signature or compile_flags or dims):
        raise click.UsageError("--dims, --signature and --compile-flag need a MODEL")
    info = boardrun.info(address, ca=ca)
    fields, rows, unfit = asdict(info), _device_rows(info), None
    if model_path:
        file = model_file.prepare(
            model_path, info, signature=signature, compile_flags=compile_flags, dims=None if dynamic else dims
        )
        try:
            for warning in model_file.check_fits(file, info):
                printing.warn(warning)
        except boardrun.ModelError as error:
            unfit = error  # the functions of a model that does not fit are still worth seeing
        functions = {name: function.signature for name, function in file.module.functions.items()}
        fields |= {"functions": {name: asdict(each) for name, each in functions.items()}, "fits": not unfit}
        rows += [("function", str(each)) for each in functions.values()]
        fields["footprint"] = asdict(footprint := file.footprint)
        remedy = "; give --dims" * any(map(dynamic_dimensions, functions.values()))
        remedy = remedy if file.compile_flags else ", or boardrun did not compile it"
        activations = footprint.activation_bytes
        rows += [("code", f"{footprint.code_bytes:,} bytes"), ("weights", f"{footprint.weight_bytes:,} bytes")]
        rows.append(
            (
                "activations",
                f"unknown, since sizes are dynamic{remedy}" if activations is None else f"{activations:,} bytes",
            )
        )
        rows.append(("model", "does not fit this device" if unfit else "fits this device"))
    if as_json:
        printing.print_json(fields)
    else:
        printing.print_rows(rows)
    if unfit:
        raise unfit


def _device_rows(info: "DeviceInfo") -> list[tuple[str, str]]:
    state = f"held by {info.holder} for {info.held_seconds:.0f} s" if info.holder else "free"
    limits = (
        f"{name} {format_bytes(value) if name.endswith('_bytes') else value}" for name, value in info.limits.items()
    )
    return [
        ("arch", info.arch),
        ("cpu", info.cpu),
        ("cores", str(info.cores)),
        ("features", " ".join(info.features)),
        ("vector bits", str(info.vector_bits or "")),
        ("engine", info.engine),
        ("", info.engine_note),
        ("versions", ", ".join(f"{name} {version}" for name, version in info.versions.items())),
        ("cycles", printing.describe_counting(info.cycle_source, info.cycle_scope)),
        ("", info.cycle_note),
        ("compile flags", shlex.join(info.compile_flags)),
        ("limits", ", ".join(limits)),
        ("state", state + (f", {info.waiting} waiting" if info.waiting else "")),
    ]
