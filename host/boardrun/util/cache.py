"""Where the host keeps what it can make again."""

import os
from pathlib import Path

import platformdirs

from boardrun_proto.errors import InputError


def cache_folder(name: str) -> Path:
    """A subfolder of `$BOARDRUN_CACHE`, else of the user's cache folder. Creates it."""
    root = os.environ.get("BOARDRUN_CACHE") or platformdirs.user_cache_dir("boardrun")
    folder = Path(root, name).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}; set BOARDRUN_CACHE to a writable folder") from None
    return folder
