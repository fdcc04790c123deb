"""Prints the facts of a board as JSON. It must run on any Python 3, to report one that is too old."""

import json
import os
import platform
import struct
import sys


def main(folder: str) -> None:
    folder = os.path.abspath(os.path.expanduser(folder))
    existing = folder
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    disk = os.statvfs(existing)
    facts = {
        "executable": sys.executable,
        "version": sys.version_info[:2],
        "word_bits": 8 * struct.calcsize("P"),
        "libc": platform.libc_ver(),
        "folder": folder,
        "free_bytes": disk.f_bavail * disk.f_frsize,
        "installed": os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else [],
    }
    print(json.dumps(facts))


if __name__ == "__main__":
    main(sys.argv[1])
