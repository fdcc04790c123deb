"""What a first `boardrun run` costs: its memory for large weights, and its time when the cache is full of entries."""

import os
import shutil
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
import onnx
import psutil
from harness import print_table
from onnx import helper, numpy_helper
from real_models import minilm

from support.tflite_models import Writer

WIDTH = 1024
LAYERS = 24
ENTRIES = 20_000


def dense_weights(layers):
    return np.random.default_rng(0).standard_normal((layers, WIDTH, WIDTH), np.float32) / 32


def dense_onnx(path, layers):
    nodes = [helper.make_node("Gemm", [f"x{n}", f"w{n}"], [f"x{n + 1}"], transB=1) for n in range(layers)]
    weights = [numpy_helper.from_array(each, f"w{n}") for n, each in enumerate(dense_weights(layers))]
    first, last = (helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, WIDTH]) for n in (0, layers))
    graph = helper.make_graph(nodes, "main", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return [path, f"--input=1x{WIDTH}xf32=1"]


def dense_tflite(path, layers):
    writer = Writer()
    values = [writer.tensor(f"x{n}", [1, WIDTH]) for n in range(layers + 1)]
    for n, each in enumerate(dense_weights(layers)):
        weights = writer.tensor(f"w{n}", each.shape, data=each)
        writer.operator("FULLY_CONNECTED", [values[n], weights, -1], [values[n + 1]], "FullyConnected")
    path.write_bytes(writer.end_graph(values[:1], values[-1:]).content())
    return [path, f"--input=1x{WIDTH}xf32=1"]


def start_run(arguments, cache):
    command = [Path(sys.executable).with_name("boardrun"), "run", "-d", "local", *arguments]
    return psutil.Popen(command, env=os.environ | {"BOARDRUN_CACHE": str(cache)}, stdout=DEVNULL, stderr=DEVNULL)


def memory_row(title, arguments, cache):
    """The peaks of one process's resident memory, and of the summed PSS of all. Both count mapped files."""
    largest = 0
    together = 0
    process = start_run(arguments, cache)
    while process.poll() is None:
        with suppress(psutil.Error):
            uses = [each.memory_full_info() for each in (process, *process.children(recursive=True))]
            largest = max(largest, *(use.rss for use in uses))
            together = max(together, sum(use.pss for use in uses))
        time.sleep(0.01)
    assert process.returncode == 0
    shutil.rmtree(cache)
    size = arguments[0].stat().st_size
    return title, round(size / 1e6), largest / size, together / size


def fill(cache):
    for _ in range(ENTRIES):
        entry = cache / "modules" / uuid.uuid4().hex
        entry.mkdir(parents=True)
        for name in ("module.vmfb", "flags.json", "checksums.json"):
            (entry / name).write_text("[]")


def miss_seconds(arguments, cache, number):
    """Times a run of the model after a change of its content, so that the cache lacks it."""
    source = arguments[0]
    model = onnx.load(source)
    model.doc_string = f"{cache.name} {number}"
    onnx.save(model, source)
    started = time.perf_counter()
    assert start_run(arguments, cache).wait() == 0
    return time.perf_counter() - started


def miss_rows(folder):
    arguments = dense_onnx(folder / "small.onnx", 1)
    full = folder / "full"
    fill(full)
    times = [[miss_seconds(arguments, cache, n) for cache in (full, folder / f"empty{n}")] for n in range(6)]
    in_full, in_empty = zip(*times, strict=True)
    empty = statistics.median(in_empty)
    later = statistics.median(in_full[1:])
    yield "A miss", later, empty, later / empty
    yield "The day's first miss, which counts the cache", in_full[0], empty, in_full[0] / empty


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        models = {
            "24 dense layers, ONNX": dense_onnx(folder / "dense.onnx", LAYERS),
            "The same, TFLite": dense_tflite(folder / "dense.tflite", LAYERS),
            "MiniLM, ONNX": [minilm(), *["--input=1x32xi64=1"] * 3],
        }
        rows = [memory_row(title, arguments, folder / "cache") for title, arguments in models.items()]
        print_table(["Peak memory, against the weights", "Weights (MB)", "The largest process", "All together"], rows)
        print_table(["First run (s)", f"{ENTRIES:,} entries", "An empty cache", "Ratio"], miss_rows(folder))
