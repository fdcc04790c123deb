"""An emulated core beside `local`: the time to connect, and the bytes that a call moves as the weights grow."""

import statistics
import tempfile
import time
from pathlib import Path

from harness import print_table

import boardrun
from support.weighty import bytes_of_a_call, weighty_model

CORE = "qemu:riscv64"
KINDS = {
    "built-in weights": {},
    "parameters": {"as_parameters": True},
    "weights derived at load": {"as_parameters": True, "derived": True},
}


def connect_ms(address):
    start = time.perf_counter()
    with boardrun.connect(address):
        return (time.perf_counter() - start) * 1e3


def rows(folder):
    with boardrun.connect(CORE) as device:  # which also builds the monitor
        for kind, settings in KINDS.items():
            moved = []
            for count in (16 << 10, 16):
                options, table = weighty_model(folder, count, **settings)
                with device.load(**options) as model:
                    moved.append(bytes_of_a_call(model, table))
            yield f"Bytes moved by a call, 16 MiB of {kind}", moved[0], "16 KiB of them", moved[1], moved[0] / moved[1]
    core, local = map(statistics.median, zip(*((connect_ms(CORE), connect_ms("local")) for _ in range(9)), strict=True))
    yield "Connecting (ms)", core, "`local`", local, core / local


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Case", f"`{CORE}`", "Compared with", "Its result", "Ratio"], list(rows(Path(scratch))))
