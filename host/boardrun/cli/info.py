"""`boardrun info`"""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import boardrun
from boardrun.cli import exits, options, printing
from boardrun_proto.text import format_bytes, printable

if TYPE_CHECKING:
    from boardrun.client.model_file import ModelFile
    from boardrun.transport.device_info import DeviceInfo
    from boardrun.transport.survey import Survey
    from boardrun.workflows.problems import Problem

Rows = list[tuple[str, str]]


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
    from boardrun.client import model_file
    from boardrun.links.address import parse_address
    from boardrun.links.endpoint import Caller
    from boardrun.transport.connecting import examine
    from boardrun.transport.survey import host_versions
    from boardrun.workflows.problems import Problem, explained, find_problems, not_reached

    if model_path is None and (signature or compile_flags or dims):
        raise click.UsageError("--dims, --signature and --compile-flag need a MODEL")
    wanted, host = parse_address(address), host_versions()
    fields: dict[str, Any] = {"device": wanted.text, "host": host}
    rows = [("host", _listed(host)), ("device", wanted.text)]
    failure: boardrun.Error | None = None
    problems: list[Problem] = []
    try:
        info, survey = examine(wanted, Caller(ca=ca))
    except boardrun.Error as error:
        failure, problems = error, [not_reached(wanted, error)]
    else:
        fields |= info.as_json() | asdict(survey)
        rows += _device_rows(info, survey)
        problems += find_problems(host, info, survey.readings)
        if model_path:
            try:
                file = model_file.prepare(
                    model_path, info, signature=signature, compile_flags=compile_flags, dims=None if dynamic else dims
                )
            except boardrun.Error as error:  # a report of a compiler's bug needs the rest too
                failure = error
                problems.append(Problem(str(error), ""))
            else:
                notes, failure = _check_fit(file, info)
                problems += map(explained, notes)
                functions = {name: asdict(function.signature) for name, function in file.module.functions.items()}
                fields |= {"functions": functions, "fits": not failure, "footprint": asdict(file.footprint)}
                rows += [*_model_rows(file), ("model", "does not fit this device" if failure else "fits this device")]
    if failure:
        click.echo(f"error: {failure}", err=True)  # first, so that a terminal too shows the remedies last
    if as_json:
        printing.print_json(fields | {"problems": list(map(asdict, problems))})
    else:
        printing.print_rows((label, printable(text)) for label, text in rows + _problem_rows(problems))
    if failure:
        sys.exit(exits.explain(failure)[0])


def _check_fit(file: "ModelFile", info: "DeviceInfo") -> tuple[list[str], boardrun.ModelError | None]:
    """Returns the error too, since the functions of a model that does not fit are still worth seeing."""
    from boardrun.client.model_file import check_fits

    try:
        warnings = check_fits(file, info)
    except boardrun.ModelError as error:
        return [str(error)], error
    for warning in warnings:
        printing.warn(warning)
    return warnings, None


def _listed(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _problem_rows(problems: Sequence["Problem"]) -> Rows:
    rows = []
    for each in problems:
        first, *more = each.problem.split("\n")
        rows += [("problem", first), *(("", line) for line in more)]
        remedy = f"{each.remedy}:" if each.remedy and each.command else each.remedy
        rows += [("  remedy", remedy), ("", each.command or "")]
    return rows or [("problems", "none found")]


def _model_rows(file: "ModelFile") -> Rows:
    from boardrun.tensors.dimensions import dynamic_dimensions

    functions, footprint = [function.signature for function in file.module.functions.values()], file.footprint
    remedy = "; give --dims" if any(map(dynamic_dimensions, functions)) else ""
    remedy = remedy if file.compile_flags else ", or boardrun did not compile it"
    activations = footprint.activation_bytes
    return [
        *(("function", str(each)) for each in functions),
        ("code", f"{footprint.code_bytes:,} bytes"),
        ("weights", f"{footprint.weight_bytes:,} bytes"),
        (
            "activations",
            f"unknown, since sizes are dynamic{remedy}" if activations is None else f"{activations:,} bytes",
        ),
    ]


def _sensors(info: "DeviceInfo", survey: "Survey") -> str:
    if (readings := survey.readings) is None:
        return "not read, because the device is held" if info.holder else ""
    parts = (
        readings.governor and f"governor {readings.governor}",
        readings.hertz and f"{readings.hertz / 1e6:.0f} MHz",
        readings.celsius and f"{readings.celsius:.0f} C",
        "throttled" if readings.throttled else None,
        None if readings.load is None else f"load {readings.load:.2f}",
    )
    return ", ".join(part for part in parts if isinstance(part, str))


def _device_rows(info: "DeviceInfo", survey: "Survey") -> Rows:
    state = f"held by {info.holder} for {info.held_seconds:.0f} s" if info.holder else "free"
    level = survey.perf_event_paranoid
    limits = (
        f"{name} {format_bytes(value) if name.endswith('_bytes') else value}" for name, value in info.limits.items()
    )
    return [
        ("board", survey.board),
        ("system", survey.system),
        ("arch", info.arch),
        ("cpu", info.cpu),
        *(("", line) for line in survey.cpuinfo),
        ("cores", str(info.cores)),
        ("features", " ".join(info.features)),
        ("vector bits", str(info.vector_bits or "")),
        ("engine", info.engine),
        ("", info.engine_note),
        ("versions", _listed(info.versions)),
        ("cycles", printing.describe_counting(info.cycle_source, info.cycle_scope)),
        ("", info.cycle_note),
        ("", "" if level is None else f"perf_event_paranoid is {level}"),
        ("sensors", _sensors(info, survey)),
        ("compile flags", shlex.join(info.compile_flags)),
        ("limits", ", ".join(limits)),
        ("state", state + (f", {info.waiting} waiting" if info.waiting else "")),
    ]
