"""A process together with all that it has started, and the watcher that ends them once boardrun is gone.

Run as a script, this file is that watcher. It reads a line with a process's id, and then waits for its input to end,
which happens when boardrun does, even by SIGKILL. It imports nothing of boardrun's, so that it starts quickly.
"""

import os
import signal
import sys
from contextlib import suppress


def family_bytes(pid: int) -> int:
    """Returns the resident memory of a process and its descendants."""
    import psutil  # type: ignore[import-untyped]

    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_info().rss
    return total


def kill_family(pid: int) -> None:
    """Ends a process and its descendants, even those in groups or sessions of their own."""
    import psutil

    members: set[psutil.Process] = set()
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        found = {root}
        while found:  # each is suspended first, so that none can start another that is not seen
            members |= found
            for member in found:
                with suppress(psutil.Error):
                    member.suspend()
            found = set(root.children(recursive=True)) - members
    for member in members:
        # What a member started and then orphaned is no descendant any more, but is still in the member's group.
        if sys.platform != "win32":
            with suppress(OSError):
                if os.getpgid(member.pid) == member.pid:
                    os.killpg(member.pid, signal.SIGKILL)
        with suppress(psutil.Error):
            member.kill()


def _watch() -> None:
    pid = sys.stdin.readline()
    sys.stdin.read()
    try:
        if pid:
            kill_family(int(pid))
    finally:
        if sys.platform != "win32":
            os.killpg(os.getpid(), signal.SIGKILL)  # the group that this process leads, which helpers join


if __name__ == "__main__":
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a group with a suspended member gets it when boardrun dies
    _watch()
