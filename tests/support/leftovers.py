"""What processes hold, and what they leave behind."""

import hashlib
from pathlib import Path

import psutil


def processes_with(temporary):
    """The live processes whose $TMPDIR is this folder."""
    return [
        process
        for process in psutil.process_iter(["environ", "status"])
        if (process.info["environ"] or {}).get("TMPDIR") == str(temporary) and process.info["status"] != "zombie"
    ]


def shared_mappings(process):
    """Those of arenas and of stored files."""
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    return sum("memfd:" in line or "/store/" in line for line in lines)


def assert_whole(store):
    for path in store.iterdir():
        assert path.name == hashlib.sha256(path.read_bytes()).hexdigest()


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
