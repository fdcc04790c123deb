"""How much memory and time the host's helper processes may take. docs/reference/limits.md states the same figures."""

import math
import os
import sys
from dataclasses import dataclass

from boardrun.util.sizes import parse_size
from boardrun_proto.errors import InputError, ModelError
from boardrun_proto.text import brief

_USUAL_BYTES = 16 << 30
_SHARE_OF_MACHINE = 0.8  # past this, the machine would swap, or its kernel would kill some other program


class ToolStoppedError(ModelError):
    """A helper process was killed, reached a limit, or ran out of memory or disk.

    It says nothing about the model. So never fall back to another way, blame a layer or remember a result after it.
    """


class DeadlinePassedError(ToolStoppedError):
    """A helper process was stopped because the time for a larger piece of work was up."""


@dataclass(frozen=True)
class Limits:
    """The limits of one kind of helper, which two environment variables can change."""

    prefix: str  # of the names of those variables
    usual_seconds: float

    @property
    def memory_variable(self) -> str:
        return f"{self.prefix}_MEMORY"

    @property
    def seconds_variable(self) -> str:
        return f"{self.prefix}_SECONDS"

    def memory_bytes(self) -> int:
        """Returns the resident memory that a helper may have, together with all the processes that it starts."""
        text = os.environ.get(self.memory_variable)
        if not text:
            return min(_USUAL_BYTES, int(_SHARE_OF_MACHINE * _machine_bytes()))
        size = parse_size(text)
        if not size:
            raise InputError(f"{self.memory_variable}: expected a size such as 32G, got {brief(text)}")
        return size

    def seconds(self) -> float:
        """Returns the time that a helper may take for one piece of work."""
        text = os.environ.get(self.seconds_variable)
        if not text:
            return self.usual_seconds
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
        if not seconds > 0:
            raise InputError(f"{self.seconds_variable}: expected a number of seconds above 0, got {brief(text)}")
        return seconds


def _machine_bytes() -> int:
    if sys.platform != "win32":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    import psutil  # which is slow to import

    return int(psutil.virtual_memory().total)


COMPILER = Limits("BOARDRUN_COMPILER", usual_seconds=1800)
REFERENCE = Limits("BOARDRUN_REFERENCE", usual_seconds=600)
# For the search for the layer at fault. Only its time is used.
SEARCH = Limits("BOARDRUN_SEARCH", usual_seconds=120)
# For one object file of boardrun's kernels, which takes seconds unless LLVM loops for ever. Only its time is used.
KERNELS = Limits("BOARDRUN_KERNELS", usual_seconds=300)
# For what builds monitors, simulators, images and bundles. Some of these download hundreds of megabytes.
BUILD = Limits("BOARDRUN_BUILD", usual_seconds=7200)
