"""Compiled modules on the host's disk. Every write is one rename, so threads and processes never wait."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from boardrun.util.digests import file_digest

MAX_BYTES = 4 << 30
# Whoever was just given an entry's path may not have opened it yet.
_IN_USE_SECONDS = 600
# A scratch folder that is older and not locked was left by a killed process. A new one may not be locked yet.
_LOCKING_SECONDS = 60
_SCRATCH_PREFIX = "scratch-"


@dataclass(frozen=True)
class ModuleCache:
    """KEY-CHECKSUM.vmfb is a module. KEY.json lists the data files that a source refers to."""

    folder: Path

    def find(self, key: str) -> Path | None:
        for path in self.folder.glob(f"{key}-*.vmfb"):
            with suppress(OSError):
                if path == self._path(key, path):
                    _mark_used(path)
                    return path
        return None

    def add(self, key: str, module: Path) -> Path:
        """Moves `module` out of its scratch folder."""
        path = module.replace(self._path(key, module))
        self._evict()
        return path

    def data_files(self, key: str) -> list[str]:
        """Empty also where the list is lost, which leads to a key that no module has."""
        path = self.folder / f"{key}.json"
        try:
            names = [str(name) for name in json.loads(path.read_bytes())]
        except (OSError, ValueError, TypeError):
            return []
        _mark_used(path)
        return names

    def add_data_files(self, key: str, names: Sequence[str], scratch: Path) -> None:
        draft = scratch / "data-files.json"
        draft.write_text(json.dumps(names))
        draft.replace(self.folder / f"{key}.json")

    @contextmanager
    def scratch(self) -> Iterator[str]:
        with (
            tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=self.folder, ignore_cleanup_errors=True) as folder,
            _lock(Path(folder)),
        ):
            yield folder

    def _path(self, key: str, module: Path) -> Path:
        return self.folder / f"{key}-{file_digest(module)[:16]}.vmfb"

    def _evict(self) -> None:
        now = time.time()
        entries = []
        for path in self.folder.iterdir():
            with suppress(OSError):  # another process may be evicting too
                status = path.stat()
                if not path.name.startswith(_SCRATCH_PREFIX):
                    entries.append((now - status.st_mtime, status.st_size, path))
                elif now - status.st_mtime > _LOCKING_SECONDS:
                    with _lock(path):  # its Timeout is an OSError
                        pass
                    shutil.rmtree(path)
        total = 0
        for age, size, path in sorted(entries):
            total += size
            if total > MAX_BYTES and age > _IN_USE_SECONDS:
                with suppress(OSError):
                    path.unlink()


def _lock(scratch: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(scratch / "lock", timeout=0)


def _mark_used(path: Path) -> None:
    with suppress(OSError):  # a read-only cache still serves
        if time.time() - path.stat().st_mtime > _IN_USE_SECONDS / 2:  # touching it makes its digest be forgotten
            os.utime(path)
