"""How a helper process learns that the program which started it is gone, even by SIGKILL or a cut cable."""

import contextlib
import os
import select


def wait_for_end_of_input(silence_seconds: float | None) -> None:
    """Returns when standard input ends, or brings no heartbeat for that long."""
    with contextlib.suppress(OSError):
        while select.select([0], [], [], silence_seconds)[0] and os.read(0, 4096):
            pass
