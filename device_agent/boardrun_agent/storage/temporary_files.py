"""The temporary files of an agent. It removes them when it stops, and its template does if it is killed."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from boardrun_agent.storage.store import remove_abandoned_uploads
from boardrun_proto.core import Core


@dataclass(frozen=True)
class TemporaryFiles:
    store: Path
    scratch: Path
    core: Path | None  # the host's folder, which a killed host cannot remove

    def remove(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        with suppress(OSError):
            remove_abandoned_uploads(self.store)
        if self.core:
            with suppress(OSError):
                Core.remove(self.core)
