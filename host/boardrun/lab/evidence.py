"""What a case that did not pass leaves in the output folder."""

import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from boardrun.client.session import Session
from boardrun.lab.suite_file import Suite
from boardrun.results.results_file import Case
from boardrun.tensors.arrays import Array
from boardrun.tensors.writing import Destination, write_outputs
from boardrun.util.digests import make_key
from boardrun.util.notices import log
from boardrun_proto.errors import Error

_FOLDER, _COMMAND = "failures", "repeat.sh"
_SPARE_DISK_BYTES = 256 << 20  # for the results, which matter more


def clear_evidence(out: Path, kept: set[str]) -> None:
    for command in out.glob(f"{_FOLDER}/*/{_COMMAND}"):
        if command.parent.relative_to(out).as_posix() not in kept:
            shutil.rmtree(command.parent)


def keep_evidence(out: Path, suite: Suite, case: Case, tensors: Mapping[str, Array], session: Session | None) -> str:
    """Returns its folder, from `out`, or "" if that cannot be written."""
    words = re.sub(r"[^\w.-]+", "_", f"{case.name[:60]}-on-{case.device[:40]}", flags=re.ASCII).lstrip(".-")
    folder = out / _FOLDER / f"{words}-{make_key(case.name, case.device)[:8]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _COMMAND).write_text(_script(suite, case), "utf-8", "surrogateescape")
        (folder / _COMMAND).chmod(0o755)
        if session:
            (folder / "agent.log").write_text(_agent_log(session), "utf-8")
        if tensors and shutil.disk_usage(folder).free < sum(x.nbytes for x in tensors.values()) + _SPARE_DISK_BYTES:
            log.warning("the disk has no room for the tensors that differ")
        else:
            write_outputs([Destination(path=folder / f"{name}.npy") for name in tensors], list(tensors.values()))
    except (OSError, Error) as error:
        log.warning("cannot keep the evidence: %s", error)
    return folder.relative_to(out).as_posix() if folder.is_dir() else ""


def _script(suite: Suite, case: Case) -> str:
    """It starts in the same folder, since that decides which boardrun.toml is found."""
    board = case.ran_on if case.ran_on not in ("", *suite.devices) else case.device
    command = ["boardrun", "suite", str(suite.path), f"--case={case.name}", f"--device={board}", *suite.flags]
    return f'#!/bin/sh\ncd {shlex.quote(str(Path.cwd()))} &&\n{shlex.join(command)} --out "$(mktemp -d)"\n'


def _agent_log(session: Session) -> str:
    try:
        lines = session.stream.channel.info(log=True).log or ["The agent is too old to tell its log."]
    except Error as error:
        lines = [f"The agent did not tell its log: {error}"]
    return "".join(f"{line}\n" for line in lines)
