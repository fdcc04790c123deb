"""The host's side of a reservation process."""

import json
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import IO

from boardrun.links.endpoint import Attempt
from boardrun.links.labgrid.messages import LabgridPlace, ReservationRequest
from boardrun.util.forks import parent_only
from boardrun.util.notices import log
from boardrun.util.subprocesses import PYTHON_MODULE, last_words
from boardrun_proto.errors import BusyError, ConnectError, InputError, SelfHeldError
from boardrun_proto.problems import Problem
from boardrun_proto.text import printable

_ERRORS = {kind.__name__: kind for kind in (BusyError, ConnectError, InputError, SelfHeldError)}
_HEARTBEATS_IN_A_SILENCE = 9
_LET_GO_SECONDS = 10


@contextmanager
def reserved_places(name: str, request: ReservationRequest, attempt: Attempt) -> Iterator[list[LabgridPlace]]:
    """Owns the process, and yields the place that it holds. When only asking, yields all that match, and holds none."""
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            [*PYTHON_MODULE, "boardrun.links.labgrid.reservation_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            bufsize=0,
            start_new_session=True,  # it must outlive a signal to the host's group or terminal
        )
        assert process.stdin and process.stdout
        pipe = parent_only(process.stdin)
        has_ended = threading.Event()
        places: list[LabgridPlace] = []

        def send(data: bytes) -> None:
            with suppress(OSError, ValueError):  # it has ended, and its output says why
                pipe.write(data)

        def beat() -> None:
            while not has_ended.wait(request.silence_seconds / _HEARTBEATS_IN_A_SILENCE):
                send(b".")

        with pipe, process.stdout:
            try:
                send(f"{json.dumps(asdict(request))}\n".encode())
                threading.Thread(target=beat, daemon=True).start()
                with attempt.ended_by(pipe.close):
                    places = _await_places(name, process.stdout, errors)
                yield places
            finally:
                has_ended.set()
                pipe.close()
                with suppress(subprocess.TimeoutExpired):  # it goes on trying alone
                    process.wait(_LET_GO_SECONDS)
                if places and not request.is_only_asking and process.returncode != 0:
                    advice = f"if it stays held, run: labgrid-client -p {printable(places[0].name)} release"
                    log.warning("%s: the coordinator has not confirmed that the place is back; %s", name, advice)


def _await_places(name: str, output: IO[bytes], errors: IO[bytes]) -> list[LabgridPlace]:
    for message in map(json.loads, output):
        if "places" in message:
            return [LabgridPlace(**place) for place in message["places"]]
        if "error" in message:
            parts = Problem(**message["parts"])
            kind = _ERRORS[message["error"]]
            raise kind(f"{name}: {printable(parts.problem)}", remedy=parts.remedy, command=parts.command)
        log.warning("waiting for %s: %s", name, printable(message["waiting"]))
    reason = last_words(errors) or "it was killed"
    raise ConnectError(f"{name}: the process that talks to the coordinator ended: {reason}")
