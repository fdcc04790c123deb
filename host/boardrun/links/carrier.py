"""A process that carries the offload engine's traffic, so that no launch waits for the caller's Python.

A link cannot move to another process, so it opens the shell again. It gets its task on standard input, answers
with an Endpoint on standard output, and ends with its input.
"""

import contextlib
import logging
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import IO

from boardrun.cores.linux import LinuxSystem, linux_core
from boardrun.links.endpoint import Endpoint
from boardrun.links.private_agent import offloading_agent
from boardrun.shells.shell import Shell, in_background
from boardrun.util.forks import parent_only
from boardrun.util.notices import log
from boardrun.util.subprocesses import PYTHON_MODULE
from boardrun_proto.errors import Error

_EXIT_SECONDS = 30


@contextlib.contextmanager
def carried_board(
    open_shell: Callable[[], contextlib.AbstractContextManager[Shell]], system: LinuxSystem, monitor: str
) -> Iterator[Endpoint | None]:
    """Owns the process. Yields None if it cannot log in, as where a password must be typed."""
    pipe = subprocess.PIPE
    # In a session of its own: Ctrl-C is for the caller to handle.
    carrier = subprocess.Popen([*PYTHON_MODULE, __name__], stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    assert carrier.stdin and carrier.stdout and carrier.stderr
    warnings = in_background(_pass_on, carrier.stderr)
    endpoint = None
    try:
        with contextlib.suppress(EOFError, BrokenPipeError):
            pickle.dump((open_shell, system, monitor), parent_only(carrier.stdin))
            carrier.stdin.flush()
            endpoint = pickle.load(carrier.stdout)
        yield endpoint
    finally:
        with contextlib.suppress(BrokenPipeError):
            carrier.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            carrier.wait(_EXIT_SECONDS if endpoint else 0)
        carrier.kill()
        carrier.wait()
        carrier.stdout.close()
        warnings.join(1)


def _pass_on(warnings: IO[bytes]) -> None:
    with warnings:
        for line in warnings:
            log.warning("%s", line.decode(errors="replace").rstrip())


def _carry() -> None:
    logging.basicConfig(format="%(message)s")
    open_shell, system, monitor = pickle.load(sys.stdin.buffer)
    # After an error the caller tries by itself, and reports what it meets.
    with (
        contextlib.suppress(Error),
        open_shell() as shell,
        linux_core(shell, system, monitor) as core,
        offloading_agent(core) as endpoint,
    ):
        pickle.dump(endpoint, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        sys.stdin.buffer.read()


if __name__ == "__main__":
    _carry()
