"""One run of one kernel, as a profile records it."""

from typing import NamedTuple


class Launch(NamedTuple):
    kernel: str
    start_usecs: float
    usecs: float
    cycles: int | None = None
    instructions: int | None = None
