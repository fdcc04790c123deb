"""`boardrun profile`"""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from boardrun.cli import guard, options, printing


@click.command("profile")
@click.argument("model_path", metavar="MODEL", type=options.FILE)
@options.device
@options.calling
@options.sizes
@click.option("--trace", type=click.Path(dir_okay=False, path_type=Path), help="Write a trace that Perfetto opens.")
@options.loading
@options.no_verify
@options.wait
@options.as_json
def profile_command(
    model_path: Path,
    address: str | None,
    ca: Path | None,
    function: str | None,
    inputs: Sequence[str],
    cast: bool,
    timeout: float | None,
    trace: Path | None,
    wait: float | None,
    as_json: bool,
    **loading: Any,
) -> None:
    """Show what each layer and each kernel of a model costs.

    Without --input, it makes seeded inputs.
    """
    from boardrun.client.device import connect_for, load_on
    from boardrun.compiler.shapes import calls_with
    from boardrun.results import traces
    from boardrun.results.profile import profile_blocks
    from boardrun.tensors import reading

    if trace:
        traces.check_can_write(trace, guard.files_read())
    dims = options.with_shapes(loading, calls_with(function, inputs, cast=cast))
    with connect_for(model_path, address, wait=wait, ca=ca, **loading) as device:
        model = load_on(device, model_path, **loading)
        signature = model.signature(function)
        arrays = reading.read_inputs(inputs, signature, device.info.limits["max_tensor_bytes"], cast=cast)
        profile = model.profile(*arrays, function=signature.name, dims=dims, timeout=timeout)
    if trace:
        profile.save_trace(trace)
    if as_json:
        labels = {name: getattr(profile, name) for name in ("function", "cycle_source", "cycle_scope", "cycle_note")}
        printing.print_json(
            labels
            | {"inputs": profile.inputs}
            | {name: list(map(asdict, getattr(profile, name))) for name in ("layers", "kernels")}
        )
        return
    printing.show(*profile_blocks(profile))
