"""How soon things start: `boardrun --help`, and loading a large module that the device already has."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import print_table
from real_models import minilm

import boardrun
from support.modules import compiled


def milliseconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return (time.perf_counter() - start) * 1e3


def help_row():
    commands = [Path(sys.executable).with_name("boardrun"), "--help"], [sys.executable, "-c", "pass"]
    times = [
        [milliseconds(subprocess.run, each, capture_output=True, check=True) for each in commands] for _ in range(21)
    ]
    ours, python = map(statistics.median, zip(*times, strict=True))
    return "`boardrun --help` (ms)", ours, "`python -c pass`", python, ours / python


def load_rows(folder):
    with boardrun.connect("local") as device:
        module = folder / "minilm.vmfb"
        module.write_bytes(compiled(minilm(), device.info))
        time.sleep(3)  # a file that has just been written is hashed every time
        device.load(module.read_bytes()).close()
        models = []
        first, *later = (milliseconds(lambda: models.append(device.load(module))) for _ in range(10))
        reading = statistics.median(milliseconds(module.read_bytes) for _ in range(5))
    for case, ms in (("first in a process", first), ("again", statistics.median(later))):
        yield f"`load` of a stored 90 MB module, {case} (ms)", ms, "reading the file", reading, ms / reading


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            ["Case", "boardrun", "Compared with", "Its result", "Ratio"], [help_row(), *load_rows(Path(scratch))]
        )
