"""What a warm call of each real model moves over `ssh://`, to an emulated Arm board under the offload engine.

Every call has new inputs. A relay counts SSH's own bytes too.
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
from harness import print_table
from real_models import minilm, signature_and_dims, tiny

import boardrun
from boardrun.tensors.seeded import seeded_inputs
from support.boards import arm64_board, relayed

DELAY_SECONDS, CALLS = 0.02, 5


def row(device, relay, title, path):
    signature, dims = signature_and_dims(path)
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
    return title, launches, own, moved, moved / own, round_trips


if __name__ == "__main__":
    models = tiny() | {"MiniLM": minilm()}
    with (
        tempfile.TemporaryDirectory() as folder,
        arm64_board(deployed=False) as board,
        relayed(board, Path(folder), DELAY_SECONDS) as (relay, address),
        boardrun.connect(f"{address}&engine=offload") as device,
    ):
        header = ["Model", "Launches", "Inputs and outputs (bytes)", "Bytes moved", "Ratio", "Round trips"]
        print_table(header, [row(device, relay, *each) for each in models.items()])
