"""Removes what boardrun put in a folder, and the folder if that was all."""

import contextlib
import fcntl
import os
import re
import shutil
import sys
from pathlib import Path


def remove(home: Path) -> None:
    bundles = [path for path in home.glob("agent-*") if re.fullmatch(r"agent-([0-9a-f]{16}|partial-.*)", path.name)]
    for bundle in bundles:
        try:
            fcntl.flock(os.open(bundle, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"an agent in {home} is in use; try again when its connection has ended")
    for bundle in bundles:
        shutil.rmtree(bundle.rename(home / f"agent-partial-{bundle.name}"))  # never half a bundle under its name
    for stored in home.glob("store/*"):
        if re.fullmatch(r"[0-9a-f]{64}|partial-[0-9a-f]{32}", stored.name):
            stored.unlink()
    for folder in (home / "store", home / "service", home):
        with contextlib.suppress(OSError):
            folder.rmdir()


if __name__ == "__main__":
    try:
        remove(Path(sys.argv[1]))
    except OSError as error:
        sys.exit(str(error))
