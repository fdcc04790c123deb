"""Recognises the small text that a clone without Git LFS has in the place of a large file."""

import os
from contextlib import suppress
from pathlib import Path

from boardrun_proto.errors import Error

_START = b"version https://git-lfs.github.com/spec/"


def refuse_lfs_pointer(path: Path, error_class: type[Error]) -> None:
    """Raises if the file is such a pointer. A file that cannot be read is left to the caller."""
    if not os.path.isfile(path):  # reading a pipe would use it up
        return
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(_START)) != _START:
            return
        raise error_class(
            f"{path} is a Git LFS pointer, and not the file that it stands for. Run `git lfs install` and "
            "`git lfs pull` in its repository, or download the file itself"
        )
