"""What is wrong with a device or with this host, and what mends each."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from boardrun.compiler.flags import match_runtime
from boardrun.links.address import Address
from boardrun.results.benchmark import Readings
from boardrun.results.benchmark_warnings import FIX_THE_CLOCK, HOT_CELSIUS
from boardrun.transport.device_info import DeviceInfo
from boardrun_proto.core import UNTRIED_COUNTER
from boardrun_proto.errors import ConnectError, Error

_STEADY_GOVERNORS = (None, "performance", "userspace")
_SSH_FLAGS = {"key": "-i", "config": "-F", "known_hosts": "-oUserKnownHostsFile="}  # by an address's options
# How notes and errors give a command: at the end, after "run: " or on a line of its own.
_COMMAND = re.compile(r"(?s)(.*?(?:\brun|IREE [^:\n]*(?=:\n  iree-compile))):\s+([^\n]+)(.*)")


@dataclass(frozen=True)
class Problem:
    problem: str
    remedy: str  # which leads up to the command, if there is one
    command: str | None = None


def find_problems(host: Mapping[str, str], info: DeviceInfo, readings: Readings | None) -> Iterator[Problem]:
    yield from _of_versions(host, info)
    if info.cycle_source in ("estimated", "unavailable") and info.cycle_note != UNTRIED_COUNTER:
        yield _of_counter(f"cycles are {info.cycle_source}: {info.cycle_note}")
    elif "start QEMU" in info.cycle_note:
        yield explained(info.cycle_note)
    if readings and not info.emulated:
        yield from _of_sensors(readings)


def explained(message: str) -> Problem:
    """From a note or an error, which states its remedy last."""
    command, rest = None, ""
    if given := _COMMAND.fullmatch(message):
        message, command, rest = given.groups()
    parts = re.fullmatch(r"(?s)(.*)(?:; |\. (?=[A-Z]))([^()]*)", message)
    return Problem(parts[1] + rest, parts[2], command) if parts else Problem(message + rest, "", command)


def not_reached(address: Address, error: Error) -> Problem:
    found = explained(str(error))
    if found.command or not isinstance(error, ConnectError) or address.scheme not in ("ssh", "grpc", "grpcs"):
        return found
    user, host, port = address.user_host_port()
    if address.scheme == "ssh":
        if not re.search(r": (connecting|logging in as \S+): ", str(error)):  # SSH itself works
            return found
        given = ((flag, address.options[name]) for name, flag in _SSH_FLAGS.items() if name in address.options)
        files = [flag + os.path.expanduser(file) for flag, file in given]
        login = [*files, *(["-p", str(port)] if port else []), f"{user}@{host}" if user else host]
        return Problem(str(error), "to try SSH alone, run", shlex.join(["ssh", "-v", *login, "uname", "-a"]))
    if not found.problem.startswith("cannot reach"):  # the agent is there, or its token is missing
        return found
    board = f"ssh://[{host}]" if ":" in host else f"ssh://{host}"
    remedy = "to start an agent there and get its address and token, run"
    return Problem(str(error), remedy, shlex.join(["boardrun", "deploy", board, "--service"]))


def _of_versions(host: Mapping[str, str], info: DeviceInfo) -> Iterator[Problem]:
    compiler, runtime = host.get("iree-base-compiler"), info.versions.get("iree")
    if compiler is None:
        problem = "this host has no IREE compiler, so it can load only .vmfb files"
        yield Problem(problem, "in boardrun's source folder, run", "pip install '.[compile]'")
    elif runtime and _release(compiler) != _release(runtime):
        problem = f"this host compiles with IREE {compiler}, but the device runs IREE {runtime}, which may refuse that"
        if _release(runtime) == _release(host.get("iree-base-runtime", "")):  # the compiler is the odd one out
            yield Problem(problem, "on this host, run", f"pip install 'iree-base-compiler=={_release(runtime)}.*'")
        else:
            yield Problem(problem, *match_runtime(info.engine, compiler))
    if (agent := info.versions.get("boardrun", host["boardrun"])) != host["boardrun"]:
        yield Problem(
            f"the agent is boardrun {agent}, but this host has {host['boardrun']}",
            "with the board's own ssh:// address, run",
            "boardrun deploy ssh://BOARD --service",
        )


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _of_counter(note: str) -> Problem:
    found = explained(note)
    if found.command is None and "no cycle counter" in note:
        remedy = f"{found.remedy}; to see whether the kernel's driver found one, on the device, run"
        return Problem(found.problem, remedy, "sudo dmesg | grep -i -E 'pmu|perfevents|performance events'")
    return found


def _of_sensors(readings: Readings) -> Iterator[Problem]:
    if readings.governor not in _STEADY_GOVERNORS:
        problem = f"the governor is {readings.governor}, so the clock may change or stay low during a benchmark"
        yield Problem(problem, "on the device, run", FIX_THE_CLOCK)
    rest = "to let it rest between calls, run", "boardrun bench MODEL --cooldown 1"
    if readings.throttled:
        problem = "the device is throttled, by heat or by under-voltage"
        yield Problem(problem, f"cool it, and give it a stronger power supply; or, {rest[0]}", rest[1])
    elif readings.celsius is not None and readings.celsius >= HOT_CELSIUS:
        yield Problem(
            f"the device is at {readings.celsius:.0f} C, and may throttle", f"cool it; or, {rest[0]}", rest[1]
        )
