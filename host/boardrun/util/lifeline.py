"""Ties a process to this one, so that it cannot live on even after SIGKILL.

Linux's parent-death signal would not do. It comes as soon as the thread that started the child has ended, it spares
grandchildren, and setting it needs `preexec_fn`, which is unsafe beside gRPC's threads.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from boardrun.util import families
from boardrun.util.closable import Closable
from boardrun.util.forks import parent_only

# The watcher's input ends when this process does, however that comes about. A shell does the waiting, since it starts
# far sooner than Python. It ignores the SIGHUP that a group with a suspended member gets when its parent dies.
_WAITING_SHELL = ("/bin/sh", "-c", 'trap "" HUP; read -r pid; read -r _; echo "$pid" | "$@"; kill -KILL 0', "sh")


class Lifeline(Closable):
    """Owns a watcher, which kills the tied process and its descendants if this process dies before `close`."""

    def __init__(self) -> None:
        killer = [sys.executable, "-P", families.__file__]
        self._watcher = subprocess.Popen(
            killer if sys.platform == "win32" else [*_WAITING_SHELL, *killer],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            **_in_group(0),
        )
        assert self._watcher.stdin
        self._pipe = parent_only(self._watcher.stdin)

    def start(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """Starts a process in the watcher's group, where it is tied from its first instant, and is spared Ctrl-C."""
        process = subprocess.Popen(command, **options, **_in_group(self._watcher.pid))
        self.tie(process.pid)
        return process

    def tie(self, pid: int) -> None:
        """Ties a process that must stay in another group, such as one that asks questions on the terminal."""
        with suppress(OSError):  # someone has killed the watcher
            self._pipe.write(f"{pid}\n".encode())

    def kill_group(self) -> None:
        """Kills the watcher, and whatever is left in its group."""
        if sys.platform != "win32" and self._watcher.returncode is None:
            with suppress(OSError):
                os.killpg(self._watcher.pid, signal.SIGKILL)
        self._watcher.kill()

    def close(self) -> None:
        self.kill_group()
        self._watcher.wait()
        self._pipe.close()


def _in_group(group: int) -> dict[str, Any]:
    """Returns the options of `Popen` that put a process in that group, where 0 means a new one."""
    if sys.platform == "win32":  # where no group can be joined
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"process_group": group}
