"""What real models cost with dynamic sizes, with boardrun's defaults, and after `tune`.

The int8 models are counted on two emulated cores. The float ones are timed on `local` beside onnxruntime.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnxruntime
from harness import print_table
from real_models import minilm, resnet18, signature_and_dims, tiny

import boardrun
from boardrun.tensors.seeded import seeded_inputs

CORES = ("qemu:riscv32", "qemu:riscv64?vlen=256")
BOARDRUN = Path(sys.executable).with_name("boardrun")
INT8_SECONDS, FLOAT_SECONDS = 60, 180  # for each `tune`


def command(*words):
    return json.loads(subprocess.run([BOARDRUN, *words, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def tune(model, seconds, *options):
    with tempfile.TemporaryDirectory() as folder:
        return command("tune", model, *options, f"--budget={seconds}", "-o", Path(folder, "flags.txt"))


def count(title, model, core):
    (case,) = command("bench", model, "-d", core, "--dynamic", "--runs=1", "--warmup=0", "--no-verify")["cases"]
    found = tune(model, INT8_SECONDS, "-d", core)
    return title, f"`{core}`", case["benchmark"]["median"]["cycles"], found["before"], found["after"], found["tried"]


def time_beside_onnxruntime(title, model):
    signature, dims = signature_and_dims(model)
    found = tune(model, FLOAT_SECONDS, *(f"--dims={name}={size}" for name, size in dims.items()))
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
    counted = [count(*each, core) for core in CORES for each in tiny().items()]
    gains = (statistics.geometric_mean(row[2] / row[at] for row in counted) for at in (2, 3, 4))
    rows = [[title, core, *(f"{number:,.0f}" for number in numbers)] for title, core, *numbers in counted]
    header = ["Model", "Core", "Dynamic", "Default", "Tuned", "Sets tried"]
    print_table(header, [*rows, ("Times cheaper, geometric mean", "", *gains, "")])
    print_table(["Model", "onnxruntime (ms)", "Dynamic (times that)", "Default", "Tuned", "Sets tried"], timed)
