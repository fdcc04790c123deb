"""What a host tells its own `offload` agent about the core that runs the kernels."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

# When a monitor has ended, the host sends this to its worker, and then the reason as text.
MONITOR_ENDED = b"\xb0\xa2\xd0ended"


@dataclass(frozen=True)
class Core:
    """Saved in a private folder, beside a Unix socket on which each connection yields a fresh monitor."""

    arch: str
    cpuinfo: str  # in the form of /proc/cpuinfo
    is_bare: bool = False  # an emulated core with no operating system
    # The next six describe a Linux board.
    kernel: str = ""
    is_qemu: bool = False
    clock_hertz: float | None = None
    store: str = ""  # a folder for weights
    queue: str = ""  # its $BOARDRUN_QUEUE
    cores_differ: bool = False
    has_qemu7_fault: bool = False  # of a bare RISC-V core; see boardrun_agent.engines.offload.qemu7

    @staticmethod
    @contextmanager
    def socket_path(folder: Path) -> Iterator[str]:
        """The folder's own path may be too long for a socket's address."""
        descriptor = os.open(folder, os.O_PATH)
        try:
            yield f"/proc/self/fd/{descriptor}/monitor"
        finally:
            os.close(descriptor)

    def save(self, folder: Path) -> None:
        (folder / "core.json").write_text(json.dumps(asdict(self)))

    @staticmethod
    def remove(folder: Path) -> None:
        for name in ("core.json", "monitor"):
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()

    @classmethod
    def read(cls, folder: Path) -> "Core":
        return cls(**json.loads((folder / "core.json").read_bytes()))
