"""What float models cost on `local` beside onnxruntime: with dynamic sizes, by default, and after `tune`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnxruntime
from harness import print_table
from real_models import minilm, resnet18, signature_and_dims

import boardrun
from boardrun.tensors.seeded import seeded_inputs

BOARDRUN = Path(sys.executable).with_name("boardrun")
TUNE_SECONDS = 180


def tune(model, *options):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "flags.txt")
        command = [BOARDRUN, "tune", model, *options, f"--budget={TUNE_SECONDS}", "-o", output, "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def time_beside_onnxruntime(title, model):
    signature, dims = signature_and_dims(model)
    found = tune(model, *(f"--dims={name}={size}" for name, size in dims.items()))
    inputs = seeded_inputs(signature, dims, 1 << 30)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    feed = {x.name: y for x, y in zip(signature.inputs, inputs, strict=True)}

    def theirs():
        start = time.perf_counter()
        session.run(None, feed)
        return 1e6 * (time.perf_counter() - start)

    with boardrun.connect("local") as device:
        ours = [
            device.load(model, verify=False, **each)
            for each in ({"dynamic": True}, {"dims": dims}, {"dims": dims, "compile_flags": found["flags"]})
        ]
        rounds = [
            [
                statistics.median(theirs() for _ in range(10)),
                *(each.benchmark(*inputs, runs=10).median.usecs for each in ours),
            ]
            for _ in range(7)
        ]
    base, *others = map(statistics.median, zip(*rounds, strict=True))
    return title, base / 1e3, *(each / base for each in others), found["tried"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        models = {"MiniLM": minilm(), "ResNet-18": resnet18(Path(scratch))}
        timed = [time_beside_onnxruntime(*each) for each in models.items()]
    print_table(["Model", "onnxruntime (ms)", "Dynamic (times that)", "Default", "Tuned", "Sets tried"], timed)
