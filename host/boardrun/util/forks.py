"""Keeps a child of `os.fork()` away from its parent's connections."""

import os
from contextlib import suppress
from typing import Protocol, TypeVar
from weakref import WeakSet


class _File(Protocol):
    def fileno(self) -> int: ...


FileT = TypeVar("FileT", bound=_File)
_files: WeakSet[_File] = WeakSet()


def parent_only(file: FileT) -> FileT:
    """In a child it becomes /dev/null. So the child can neither disturb a pipe or socket, nor keep it open."""
    _files.add(file)
    return file


def _disconnect() -> None:
    with open(os.devnull, "r+b") as null:
        for file in _files:
            with suppress(OSError, ValueError):  # it is closed
                os.dup2(null.fileno(), file.fileno(), inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disconnect)
