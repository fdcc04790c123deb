"""`boardrun bench`"""

import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import boardrun
from boardrun.cli import guard, options, printing
from boardrun.cli.exits import Status, explain
from boardrun.util import file_kinds

_BENCHMARK_KEYWORDS = ("runs", "warmup", "max_seconds", "cooldown", "cold", "cpus", "events", "timeout")


def _items(values: Sequence[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",")]


def _cpus(_: click.Context, __: click.Parameter, values: Sequence[str]) -> list[int] | None:
    cpus: set[int] = set()
    for item in _items(values):
        match = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", item)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise click.BadParameter(f"expected numbers of cores and rising ranges, such as 0,2-3, got {item!r}")
        cpus.update(span)
    return sorted(cpus) or None


@click.command("bench")
@click.argument("model_path", metavar="MODEL", type=options.FILE)
@options.devices
@options.calling
@click.option(
    "--runs", type=click.IntRange(min=1), metavar="N", help="Default: until the margin is small, or the time is up."
)
@click.option("--warmup", type=click.IntRange(min=0), metavar="N", help="Calls to make before measuring.")
@options.number("--max-seconds", "SECONDS", "Start no further call after this time.", zero_allowed=False)
@options.number("--threshold", "PERCENT", "Sample until compare can judge a change of this size, and save it for that.")
@options.number("--cooldown", "SECONDS", "A pause between calls.")
@click.option("--cold", is_flag=True, help="Empty the data caches before each call.")
@click.option("--cpus", multiple=True, callback=_cpus, metavar="LIST", help="The cores to run on, such as 0,2-3.")
@click.option(
    "--events",
    multiple=True,
    callback=lambda _context, _option, values: _items(values) or None,
    metavar="LIST",
    help="Further perf events to count, such as cache-misses,branch-misses.",
)
@options.loading
@options.no_verify
@options.wait
@click.option("--save", type=click.Path(path_type=Path), metavar="FILE", help="Write the results, for compare.")
@options.label
@options.as_json
def bench_command(
    model_path: Path,
    addresses: Sequence[str],
    ca: Path | None,
    function: str | None,
    inputs: Sequence[str],
    cast: bool,
    threshold: float | None,
    wait: float | None,
    save: Path | None,
    label: str | None,
    as_json: bool,
    **loading: Any,
) -> None:
    """Measure repeated calls of a model, on one device or on several.

    MODEL is a .vmfb, .mlir, .onnx or .tflite file. Without --input, seeded inputs are made from its signature.
    """
    from boardrun.cli.running import notice
    from boardrun.client.load_options import split_options
    from boardrun.client.model import loaded_of, with_layers
    from boardrun.compiler.shapes import calls_with
    from boardrun.results.bench_results import Results, results_blocks
    from boardrun.results.case import Case
    from boardrun.results.labels import git_commit, now
    from boardrun.results.results_file import results_to_json, write_results
    from boardrun.tensors.reading import read_inputs
    from boardrun.workflows.concurrently import distinct_addresses, on_each_device, print_failures
    from boardrun.workflows.fresh_loads import benchmark_fresh_loads
    from boardrun.workflows.opening import PerTarget, load_on, opened_device

    keywords = {name: value for name in _BENCHMARK_KEYWORDS if (value := loading.pop(name)) is not None}
    compiling, load_options = split_options(loading)
    dims = compiling.dims
    name, addresses = click.format_filename(model_path.name), distinct_addresses(addresses)
    header = {"label": git_commit(Path(), model_path.parent) if label is None else label, "time": now()}
    guard.check_output(save, file_kinds.RESULTS)

    calls = calls_with(function, inputs, cast=cast)
    compilations = {address: PerTarget(model_path, compiling, calls) for address in addresses}

    def measure(address: str, device: "boardrun.Device") -> Case:
        started = time.monotonic()
        model = load_on(device, compilations[address](device.info), load_options)
        signature = model.signature(function)
        arrays = read_inputs(inputs, signature, device.info.limits["max_tensor_bytes"], cast=cast)
        benchmark = benchmark_fresh_loads(
            model, arrays, function=signature.name, dims=dims, threshold=threshold, **keywords
        )
        if save or as_json:
            given = arrays or loaded_of(model).seeded_inputs(signature.name, dims)
            benchmark = with_layers(benchmark, model, given, keywords.get("timeout"))
        return Case(name, signature.name, address, benchmark, seconds=time.monotonic() - started, threshold=threshold)

    outcomes = on_each_device(
        addresses, lambda address: opened_device(address, compilations[address], wait=wait, ca=ca), measure
    )
    measured = [case for case in outcomes.values() if isinstance(case, Case)]
    failures = {address: explain(error) for address, error in outcomes.items() if isinstance(error, Exception)}
    wrong = {address for address, error in outcomes.items() if isinstance(error, boardrun.MismatchError)}

    def unmeasured(address: str) -> Case:
        _, message = failures[address]
        return Case(name, measured[0].function, address, None, "failed" if address in wrong else "error", message)

    # Results that lack a device are better than none, but must not replace those of a run that succeeded.
    if save and (wrong or (failures and save.is_file())):
        notice(f"{click.format_filename(save)} was not written, because a device failed")
        save = None
    try:
        if measured:
            cases = [
                outcome if isinstance(outcome, Case) else unmeasured(address) for address, outcome in outcomes.items()
            ]
            try:
                if save:
                    write_results(save, cases, **header)
            finally:  # a full disk must not lose the printed results, nor a closed pipe the saved ones
                if as_json:
                    printing.print_json(results_to_json(cases, **header))
                else:
                    printing.show(*results_blocks(Results(tuple(cases))))
    finally:
        print_failures(failures, addresses)
    if wrong:
        sys.exit(Status.WRONG_OUTPUT)
    if failures:
        sys.exit(max(status for status, _ in failures.values()))
