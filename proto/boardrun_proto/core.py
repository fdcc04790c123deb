"""What a host tells its own `offload` agent about the core that runs the kernels."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar


@dataclass(frozen=True)
class Core:
    """Saved in a private folder, beside a Unix socket on which each connection yields a fresh monitor."""

    SOCKET: ClassVar[str] = "monitor"

    arch: str
    cpuinfo: str  # in the form of /proc/cpuinfo
    is_bare: bool = False  # an emulated core with no operating system
    # The rest describes a Linux board.
    kernel: str = ""
    is_qemu: bool = False
    clock_hertz: float | None = None
    store: str = ""  # a folder for weights
    queue: str = ""  # its $BOARDRUN_QUEUE

    def save(self, folder: Path) -> None:
        (folder / "core.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "Core":
        return cls(**json.loads((folder / "core.json").read_bytes()))
