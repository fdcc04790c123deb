"""The median time of `benchmark`, beside IREE's own `iree-benchmark-module` on the same module and inputs."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import print_table
from real_models import minilm

import boardrun
from support import REPOSITORY
from support.agents import WHEEL_TOOLS
from support.boards import MATMUL
from support.modules import compiled

sys.path.insert(0, str(REPOSITORY / "examples"))
import mnist

ROUNDS, SECONDS = 7, 0.5
CPU = max(os.sched_getaffinity(0))


def models(folder):
    random = np.random.default_rng(0)
    source = mnist.export(mnist.train(mnist.load_digits()[0]), folder)
    yield "MNIST", source, "predict", [random.random((1, 1, 28, 28), np.float32)]
    yield "256x256 matmul", MATMUL, "matmul256", list(random.random((2, 256, 256), np.float32))
    tokens = random.integers(1000, 2000, (2, 16))
    yield (
        "MiniLM, 2x16 tokens",
        minilm(),
        "torch_jit",
        [tokens, np.ones_like(tokens), np.zeros_like(tokens)],
    )


def iree_usecs(module, function, files, usecs):
    """The median of short repetitions. The tool reports only the mean of each, and frees its buffers between them."""
    iterations = max(round(1000 / usecs), 5)
    command = [Path(WHEEL_TOOLS, "iree-benchmark-module"), f"--module={module}", f"--function={function}"]
    command += ["--device=local-sync", "--device_allocator=caching", *(f"--input=@{file}" for file in files)]
    command += [f"--benchmark_min_time={iterations}x", "--benchmark_format=json", "--time_unit=us"]
    command += [f"--benchmark_repetitions={max(round(SECONDS * 1e6 / usecs / iterations), 3)}"]
    done = subprocess.run(["taskset", "-c", str(CPU), *command], capture_output=True, check=True)
    return statistics.median(
        row["real_time"] for row in json.loads(done.stdout)["benchmarks"] if "repetition_index" in row
    )


def rows(device, folder):
    for name, source, function, inputs in models(folder):
        module, files = folder / "module.vmfb", [folder / f"{index}.npy" for index in range(len(inputs))]
        module.write_bytes(compiled(Path(source), device.info))
        for file, array in zip(files, inputs, strict=True):
            np.save(file, array)
        ours, theirs = [], []
        with device.load(module) as model:
            for _ in range(ROUNDS):
                ours.append(model.benchmark(*inputs, function=function, max_seconds=SECONDS, cpus=[CPU]).median.usecs)
                theirs.append(iree_usecs(module, function, files, ours[-1]))
        yield (
            name,
            statistics.median(ours),
            statistics.median(theirs),
            statistics.median(ours) / statistics.median(theirs),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, boardrun.connect("local") as local:
        print_table(
            ["Model", "boardrun (µs)", "`iree-benchmark-module` (µs)", "Ratio"], list(rows(local, Path(scratch)))
        )
