"""Work that checks every output and announces its phases, so that a fault can be aimed at one.

As a program, it takes an address, the folder of its modules and a seed, and prints each phase.
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

import boardrun

PHASES = ("upload", "load", "run", "download")
TABLE_SHAPE = (6000, 256)  # several frames


def work(device, folder, seed, announce=lambda phase: None):
    """`folder` holds basics.vmfb and weighty.vmfb. A new seed gives weights that no store has."""
    table = np.random.default_rng(seed).random(TABLE_SHAPE, np.float32)
    flat, weights = table.ravel(), folder / "weights.safetensors"
    safetensors.numpy.save_file({"table": table}, weights)
    announce("upload")
    with device.load(folder / "weighty.vmfb", parameters={"model": weights}) as weighty:
        announce("load")
        with device.load(folder / "basics.vmfb") as basics:
            announce("run")
            assert basics.run(np.array([3000], np.int32), function="spin").outputs[0] == 1
            for row in (0, len(table) // 2, len(table) - 1):
                assert np.array_equal(weighty.run(row).outputs[0], 2 * table[row])
            assert np.array_equal(basics.run(flat, flat, function="mul").outputs[0], flat * flat)
            kept = basics.run(flat, flat, function="mul", keep_outputs=True).outputs[0]
            announce("download")
            for _ in range(2):
                assert np.array_equal(kept.numpy(), flat * flat)
            announce("end")
            kept.free()


if __name__ == "__main__":
    with boardrun.connect(sys.argv[1]) as connected:
        work(connected, Path(sys.argv[2]), int(sys.argv[3]), lambda phase: print(phase, flush=True))
        sys.stdin.read()
