"""What a warm call of each model in a folder moves over `ssh://`, to an emulated Arm board under the offload engine.

Usage: link.py FOLDER

Every call has new inputs, with a batch of 1 and 32 for any other dynamic size. A relay counts SSH's own bytes too.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import print_table

import boardrun
from boardrun.compiler.build import declared_inputs
from boardrun.tensors.dimensions import dynamic_dimensions
from boardrun.tensors.seeded import seeded_inputs
from support.boards import arm64_board, relayed

DELAY_SECONDS, CALLS = 0.02, 5


def row(device, relay, path):
    (signature,) = declared_inputs(path).values()
    dims = {name: 32 if axis else 1 for name, (_, axis) in dynamic_dimensions(signature).items()}
    first, calls = seeded_inputs(signature, dims, 1 << 30), []
    with device.load(path, dims=dims) as model:
        for turn in range(1 + CALLS):
            inputs = [np.roll(each, turn) for each in first]
            moved, round_trips = relay.sent + relay.received, relay.round_trips
            result = model.run(*inputs)
            calls.append((relay.sent + relay.received - moved, relay.round_trips - round_trips))
    moved, round_trips = map(statistics.median, zip(*calls[1:], strict=True))
    own = sum(each.nbytes for each in (*inputs, *result.outputs))
    launches = sum(kernel.launches for kernel in result.kernels)
    return path.stem, launches, own, moved, moved / (2 * own + (32 << 10)), round_trips


if __name__ == "__main__":
    models = sorted(path for path in Path(sys.argv[1]).iterdir() if path.suffix in (".tflite", ".onnx"))
    with (
        tempfile.TemporaryDirectory() as folder,
        arm64_board(deployed=False) as board,
        relayed(board, Path(folder), DELAY_SECONDS) as (relay, address),
        boardrun.connect(f"{address}&engine=offload") as device,
    ):
        header = ["Model", "Launches", "Inputs and outputs", "Bytes moved", "Share of the target", "Round trips"]
        print_table(header, [row(device, relay, model) for model in models])
