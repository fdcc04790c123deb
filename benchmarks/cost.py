"""What the models in a folder cost with dynamic sizes, with boardrun's defaults, and after `tune`.

Usage: cost.py FOLDER [SECONDS FOR EACH TUNE]

A .tflite file is counted on two emulated cores. An .onnx file is timed on `local` beside onnxruntime, with one thread,
a batch of 1, and 32 for any other dynamic size.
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

import boardrun
from boardrun.compiler.build import declared_inputs
from boardrun.tensors.dimensions import dynamic_dimensions
from boardrun.tensors.seeded import seeded_inputs

CORES = ("qemu:riscv32", "qemu:riscv64?vlen=256")
BOARDRUN = Path(sys.executable).with_name("boardrun")
BUDGET = sys.argv[2] if sys.argv[2:] else "300"


def command(*words):
    return json.loads(subprocess.run([BOARDRUN, *words, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def tune(model, *options):
    with tempfile.TemporaryDirectory() as folder:
        return command("tune", model, *options, f"--budget={BUDGET}", "-o", Path(folder, "flags.txt"))


def count(model, core):
    (case,) = command("bench", model, "-d", core, "--dynamic", "--runs=1", "--warmup=0", "--no-verify")["cases"]
    found, costs = tune(model, "-d", core), [case["benchmark"]["median"]["cycles"]]
    return model.stem, f"`{core}`", *(each / 1e6 for each in (*costs, found["before"], found["after"])), found["tried"]


def time_beside_onnxruntime(model):
    (signature,) = declared_inputs(model).values()
    dims = {name: 32 if axis else 1 for name, (_, axis) in dynamic_dimensions(signature).items()}
    found, inputs = (
        tune(model, *(f"--dims={name}={size}" for name, size in dims.items())),
        seeded_inputs(signature, dims, 1 << 30),
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feed = (
        onnxruntime.InferenceSession(model, options),
        {x.name: y for x, y in zip(signature.inputs, inputs, strict=True)},
    )

    def theirs():
        start = time.perf_counter()
        session.run(None, feed)
        return 1e6 * (time.perf_counter() - start)

    with boardrun.connect("local") as device:
        ours = [
            device.load(model, verify=False, **each)
            for each in ({}, {"dims": dims}, {"dims": dims, "compile_flags": found["flags"]})
        ]
        rounds = [
            [
                statistics.median(theirs() for _ in range(10)),
                *(each.benchmark(*inputs, runs=10).median.usecs for each in ours),
            ]
            for _ in range(7)
        ]
    base, *others = map(statistics.median, zip(*rounds, strict=True))
    return model.stem, base / 1e3, *(each / base for each in others), found["tried"]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if rows := [count(model, core) for core in CORES for model in sorted(folder.glob("*.tflite"))]:
        gains = (statistics.geometric_mean(row[2] / row[at] for row in rows) for at in (2, 3, 4))
        header = ["Model", "Core", "Dynamic (millions)", "Default", "Tuned", "Sets tried"]
        print_table(header, [*rows, ("Times cheaper, geometric mean", "", *gains, "")])
    if rows := [time_beside_onnxruntime(model) for model in sorted(folder.glob("*.onnx"))]:
        print_table(["Model", "onnxruntime (ms)", "Dynamic (times that)", "Default", "Tuned", "Sets tried"], rows)
