"""`boardrun verify`"""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from boardrun.cli import guard, options, printing
from boardrun.cli.exits import Status, explain
from boardrun.results.verification import OutputDifference, Verification, describe_evidence, describe_place
from boardrun_proto.text import printable

if TYPE_CHECKING:
    from boardrun import Device
    from boardrun.workflows.verify import Report

_VERDICTS = {True: "passed", False: "FAILED", None: "not verified"}


@click.command("verify")
@click.argument("model_path", metavar="MODEL", type=options.FILE)
@options.devices
@options.calling
@options.sizes
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    help="Many samples: a .npz or .safetensors file whose first axis is the samples, a folder of those, "
    "or ONNX's test_data_set_N folders.",
)
@click.option("--labels", metavar="NAME", help="The entry of --data that has each sample's class, for top-1 accuracy.")
@click.option(
    "--reproducer",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the wrong layers there as a model of their own, with a command that shows the fault.",
)
@options.number("--atol", "X", "Absolute tolerance, in place of the default and of its allowance for drift.")
@options.number("--rtol", "X", "Relative tolerance, likewise.")
@options.loading
@options.no_verify_ignored
@options.wait
@options.as_json
def verify_command(
    model_path: Path,
    addresses: Sequence[str],
    ca: Path | None,
    reproducer: Path | None,
    wait: float | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Check a model on devices against its own framework, and name the first wrong layer.

    MODEL is a .onnx, .tflite or .mlir file. Without --input or --data, it makes seeded inputs.
    The exit status is 1 if the outputs differ, and 2 if they could not be verified.
    """
    from boardrun.client.device import connect_for, load_on
    from boardrun.verification.reproducer import check_folder
    from boardrun.workflows.concurrently import distinct_addresses, on_each_device, print_failures
    from boardrun.workflows.verify import Job, calls_for, run_job

    job = Job(dims=settings["dims"], **{name: settings.pop(name) for name in Job._fields if name != "dims"})
    options.with_shapes(settings, calls_for(job))
    if job.inputs and job.data:
        raise click.UsageError("expected one of --input and --data, got both")
    if job.labels is not None and not job.data:
        raise click.UsageError("--labels names an entry of --data, which is missing")
    if reproducer:
        check_folder(reproducer, guard.files_read())
    addresses = distinct_addresses(addresses)

    def verify(address: str, device: "Device") -> "Report":
        folder = reproducer
        if folder and len(addresses) > 1:
            folder /= f"{addresses.index(address) + 1}-{re.sub(r'[^A-Za-z0-9]+', '-', address.partition('?')[0])}"
        return run_job(load_on(device, model_path, verify=False, **settings), job, folder)

    outcomes = on_each_device(
        addresses, lambda each: connect_for(model_path, each, wait=wait, ca=ca, **settings), verify
    )
    failures = {address: explain(error) for address, error in outcomes.items() if isinstance(error, Exception)}
    reports = {address: report for address, report in outcomes.items() if not isinstance(report, Exception)}
    verdicts = {report.found.passed for report in reports.values()} | {None for _ in failures}
    passed = False if False in verdicts else None if None in verdicts else True
    if as_json and reports:
        devices = [_as_json(address, reports.get(address), failures) for address in addresses]
        printing.print_json({"passed": passed, "devices": devices})
    elif not as_json:
        for address, report in reports.items():
            _print_report(address, report)
    print_failures(failures, addresses)
    if not passed:
        statuses = (status for status, _ in failures.values())
        sys.exit(Status.WRONG_OUTPUT if passed is False else max(statuses, default=Status.BAD_INPUT))


def _as_json(address: str, report: "Report | None", failures: Mapping[str, tuple[Status, str]]) -> dict[str, Any]:
    found = report.found if report else Verification(None, None, note=failures[address][1])
    shares = dict.fromkeys(("accuracy", "reference_accuracy", "agreement")) | (report.shares if report else {})
    reproducer = str(report.script.parent) if report and report.script else None
    return {"device": address, **asdict(found), **shares, "reproducer": reproducer}


def _row(output: OutputDifference) -> tuple[str, ...]:
    name = printable(output.name)
    if not output.samples and not output.largest_error:
        return name, "0", "-", "-"
    return name, f"{output.samples:,}", f"{output.largest_error:.3g}", f"{output.snr_db:.1f}"


def _print_report(address: str, report: "Report") -> None:
    found, shares = report.found, report.shares
    against = ""
    if found.passed is not None:
        against = f" against {found.reference}, on {describe_evidence(found, report.noun)}"
    click.echo(f"{address}: {_VERDICTS[found.passed]}{against}")
    if found.outputs:
        rows = list(map(_row, found.outputs))
        printing.print_table(("output", "samples", "largest error", "signal-to-noise (dB)"), rows)
    accuracy = "{accuracy:.2%} on the device, {reference_accuracy:.2%} in the reference; they agree on {agreement:.2%}"
    printing.print_rows(
        [
            ("top-1", accuracy.format(**shares) if shares else ""),
            ("wrong layer", printable(describe_place(found))),
            ("reproducer", str(report.script or "")),
            ("note", printable(found.note, keep="\n")),
        ]
    )
