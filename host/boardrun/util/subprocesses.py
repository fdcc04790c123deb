"""What the host's helper processes share."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO

# Runs a module. -P keeps a user's own file in the working folder, such as onnx.py, from being imported.
PYTHON_MODULE = (sys.executable, "-P", "-m")


def kill_family(pid: int) -> None:
    """Ends a process that was started with `start_new_session`, and all that it started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)


def last_words(log: IO[bytes]) -> str:
    """The end of the file that a process wrote its errors to."""
    log.seek(0)
    return log.read()[-2000:].decode(errors="replace").strip()
