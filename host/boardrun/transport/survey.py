"""What `boardrun info` finds out about this host and a device."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from boardrun.results.benchmark import Readings
from boardrun_proto import __version__
from boardrun_proto import messages as pb

_PACKAGES = ("iree-base-compiler", "iree-base-runtime", "numpy", "grpcio", "protobuf", "paramiko", "ziglang")


@dataclass(frozen=True)
class Survey:
    """As in the .proto. An agent of an earlier release tells none of it."""

    board: str
    system: str
    cpuinfo: tuple[str, ...]
    perf_event_paranoid: int | None
    readings: Readings | None


def decode_survey(message: pb.Survey) -> Survey:
    return Survey(
        message.board,
        message.system,
        tuple(message.cpuinfo),
        message.perf_event_paranoid if message.HasField("perf_event_paranoid") else None,
        decode_readings(message.readings) if message.HasField("readings") else None,
    )


def decode_readings(message: pb.Readings) -> Readings:
    return Readings(**{field.name: value for field, value in message.ListFields()})


def host_versions() -> dict[str, str]:
    """A package that is not installed is left out."""
    found = {"boardrun": __version__, "python": platform.python_version(), "system": platform.platform()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
