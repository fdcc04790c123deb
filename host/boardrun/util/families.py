"""A process together with all that it has started.

Run as a script, it kills the family of the process whose id is its input, once that input has ended.
"""

import os
import signal
import sys
from contextlib import suppress


def family_bytes(pid: int) -> int:
    """Returns the resident memory of a process and its descendants."""
    import psutil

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


if __name__ == "__main__":
    if tied := sys.stdin.read().strip():
        kill_family(int(tied))
