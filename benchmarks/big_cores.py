"""What models cost on a board's big cores, beside their own runtimes. Under 1, boardrun is the cheaper.

Name tables to print only those, and give --model to narrow them. The times need an idle machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import psutil
import real_models
from harness import print_table
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

import boardrun
from support import REPOSITORY

sys.path.insert(0, str(REPOSITORY / "examples"))
import generate
import mnist

BOARDRUN = Path(sys.executable).with_name("boardrun")
LINUX_A76 = "qemu:linux-aarch64?cpu=cortex-a76"
BARE_A76 = "qemu:aarch64?cpu=cortex-a76"
NETWORKS = {"resnet18": "ResNet-18", "mobilenetv3": "MobileNetV3-small", "minilm": "MiniLM", "yolo": "YOLOv8n"}
TIMED_RUNS = 100
PAST_TOKENS = 32
DEPTH, WIDTH, BLOCK = 576, 1536, 32  # of the products
# This figure is quoted: it is what `boardrun tune` found for the demo before boardrun had float kernels of its own.
TUNED_DEMO_INSTRUCTIONS = 98_327


def networks(arguments, suffix=""):
    """Returns the chosen ones' files by title. A suffix such as "_128" gives the size of their images."""
    chosen = [name for name in NETWORKS if is_chosen(arguments, name)]
    files = real_models.exported(arguments.folder, [name + suffix for name in chosen if name != "minilm"])
    return {NETWORKS[name]: real_models.minilm() if name == "minilm" else files[name + suffix] for name in chosen}


def is_chosen(arguments, name):
    return not arguments.models or name in arguments.models


def beside_framework(path, device, **options):
    """Returns the median sample of the module, and that of its framework."""
    if "inputs" not in options:
        options["dims"] = real_models.signature_and_dims(path)[1]
    results = boardrun.bench(path, device, ["framework"], layers=False, **options)
    for error in results.errors.values():
        raise error
    return [case.benchmark.median for case in results.cases]


def print_with_mean(header, rows):
    """Each row ends with a ratio."""
    if rows:
        mean = statistics.geometric_mean(row[-1] for row in rows)
        print_table(header, [*rows, ["Geometric mean", *[""] * (len(header) - 2), mean]])


def print_local(arguments, threads=1):
    rows = []
    for title, path in networks(arguments).items():
        ours, theirs = beside_framework(path, "local", threads=threads, runs=TIMED_RUNS)
        rows.append([title, theirs.usecs / 1e3, ours.usecs / 1e3, ours.usecs / theirs.usecs])
    print_with_mean([f"`local`, threads={threads}", "onnxruntime (ms)", "boardrun (ms)", "Times that"], rows)


def print_two_threads(arguments):
    print_local(arguments, threads=2)


def print_a76(arguments):
    paths = networks(arguments, "_128")
    if "BOARDRUN_MODELS" in os.environ:
        paths |= {title: path for title, path in real_models.tiny().items() if is_chosen(arguments, path.stem)}
    if not paths:
        return
    rows = []
    with boardrun.connect(LINUX_A76) as device:
        for title, path in paths.items():
            ours, theirs = (sample.instructions for sample in beside_framework(path, device, runs=1))
            rows.append([title, f"{theirs:,}", f"{ours:,}", ours / theirs])
    print_with_mean(["Instructions on an emulated Cortex-A76", "Its framework", "boardrun", "Times that"], rows)


class InOnnxRuntime:
    """Has as much of a `boardrun.Model` as the example's loop needs. Its cache is never copied either."""

    def __init__(self, path, signature):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.signature = lambda: signature

    def run(self, inputs, keep_outputs):
        value = onnxruntime.OrtValue
        feed = {
            name: given if isinstance(given, value) else value.ortvalue_from_numpy(np.asarray(given))
            for name, given in inputs.items()
        }
        return SimpleNamespace(outputs=self._session.run_with_ort_values(None, feed))


def cpu_seconds():
    """Returns the CPU time of this process, with its agent and that agent's workers."""
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(child.cpu_times().user + child.cpu_times().system for child in children)


def generate_tokens(model):
    """Returns the tokens after the first, which reads the prompt, and the CPU time of each in ms."""
    stream = generate.greedy_tokens(model, range(1000, 1008))
    next(stream)
    started = cpu_seconds()
    tokens = list(islice(stream, 2 * PAST_TOKENS))
    return tokens, (cpu_seconds() - started) * 1e3 / len(tokens)


def next_token_inputs(signature):
    random = np.random.default_rng(0)
    inputs = {"input_ids": [[1000]], "position_ids": [[PAST_TOKENS]], "attention_mask": [[1] * (PAST_TOKENS + 1)]}
    for each in signature.inputs:
        if len(each.shape) == 4:
            inputs[each.name] = random.random((1, each.shape[1], PAST_TOKENS, each.shape[3]), np.float32)
    return [np.asarray(inputs[each.name], each.dtype) for each in signature.inputs]


def print_token(arguments):
    if not is_chosen(arguments, "distilgpt2"):
        return
    path = real_models.distilgpt2(arguments.folder)
    with boardrun.connect("local") as device:
        with device.load(path, dynamic=True, verify=False) as model:
            signature = model.signature()
            reference = InOnnxRuntime(path, signature)
            rounds = [(generate_tokens(reference), generate_tokens(model)) for _ in range(3)]
        assert all(theirs[0] == ours[0] for theirs, ours in rounds), "the tokens differ"
        theirs_ms = min(theirs[1] for theirs, _ in rounds)
        ours_ms = min(ours[1] for _, ours in rounds)
        ours, theirs = beside_framework(path, device, inputs=next_token_inputs(signature), dynamic=True, runs=40)
    rows = [
        ["While generating, with the host and the agent", theirs_ms, ours_ms, ours_ms / theirs_ms],
        [
            f"The call alone, after {PAST_TOKENS} tokens",
            theirs.usecs / 1e3,
            ours.usecs / 1e3,
            ours.usecs / theirs.usecs,
        ],
    ]
    print_table(["One token of distilgpt2, one thread", "onnxruntime (ms)", "boardrun (ms)", "Times that"], rows)


def save_product(path, node, constants):
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, DEPTH])]
    outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, WIDTH])]
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph([node], "main", inputs, outputs, tensors)
    opsets = [helper.make_opsetid(domain, 1 if domain else 17) for domain in {"", node.domain}]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def products(folder):
    random = np.random.default_rng(0)
    paths = {"Floats": folder / "floats.onnx", "Dynamic int8": folder / "int8.onnx", "4 bits": folder / "int4.onnx"}
    weights = random.standard_normal((DEPTH, WIDTH), np.float32)
    save_product(paths["Floats"], helper.make_node("MatMul", ["x", "weights"], ["y"]), {"weights": weights})
    quantize_dynamic(paths["Floats"], paths["Dynamic int8"])
    sizes = {"K": DEPTH, "N": WIDTH, "bits": 4, "block_size": BLOCK}
    node = helper.make_node("MatMulNBits", ["x", "weights", "scales"], ["y"], domain="com.microsoft", **sizes)
    constants = {
        "weights": random.integers(0, 256, (WIDTH, DEPTH // BLOCK, BLOCK // 2), np.uint8),
        "scales": random.random(WIDTH * DEPTH // BLOCK, np.float32),
    }
    save_product(paths["4 bits"], node, constants)
    return paths


def print_products(_):
    with tempfile.TemporaryDirectory() as folder, boardrun.connect(BARE_A76) as device:
        found = {title: device.load(path).benchmark(runs=1) for title, path in products(Path(folder)).items()}
    floats = found["Floats"].median.cycles
    rows = [
        [title, f"{each.median.cycles:,}", each.median.cycles / floats, f"{each.footprint.activation_bytes:,}"]
        for title, each in found.items()
    ]
    title = f"1x{DEPTH} by {DEPTH}x{WIDTH} on a bare Cortex-A76"
    print_table([title, "Instructions", "Times the floats'", "Bytes of activations"], rows)


def print_demo(_):
    with tempfile.TemporaryDirectory() as folder:
        path = mnist.export(mnist.train(mnist.load_digits()[0]), Path(folder))
        results = boardrun.bench(path, "qemu:riscv32", {"--kernels iree": {"kernels": "iree"}}, runs=1, layers=False)
    for error in results.errors.values():
        raise error
    counts = {case.variant: case.benchmark.median.cycles for case in results.cases}
    counts["IREE's kernels after `tune` (quoted)"] = TUNED_DEMO_INSTRUCTIONS
    rows = [[title, f"{count:,}", count / TUNED_DEMO_INSTRUCTIONS] for title, count in counts.items()]
    print_table(["The demo on `qemu:riscv32`", "Instructions", "Times the tuned"], rows)


def seconds_to_compile(path, kernels, cache):
    dims = [f"--dims={name}={size}" for name, size in real_models.signature_and_dims(path)[1].items()]
    command = [BOARDRUN, "compile", path, "-d", "local", f"--kernels={kernels}", *dims, "-o", cache / "module.vmfb"]
    started = time.perf_counter()
    subprocess.run(command, env=os.environ | {"BOARDRUN_CACHE": str(cache)}, capture_output=True, check=True)
    return time.perf_counter() - started


def print_compiling(arguments):
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch)
        seconds_to_compile(products(cache)["Floats"], "auto", cache)  # what is built once for all models is not timed
        for title, path in networks(arguments).items():
            plain = seconds_to_compile(path, "iree", cache)
            default = seconds_to_compile(path, "auto", cache)
            rows.append([title, plain, default, default / plain])
    print_with_mean(["Seconds to compile for `local`", "`--kernels iree`", "Default", "Times that"], rows)


TABLES = {
    "local": print_local,
    "threads": print_two_threads,
    "a76": print_a76,
    "token": print_token,
    "products": print_products,
    "demo": print_demo,
    "compiling": print_compiling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"some of {', '.join(TABLES)} (default: all)")
    models = [*NETWORKS, "distilgpt2", *real_models.TINY.values()]
    parser.add_argument("--model", dest="models", action="append", choices=models, help="repeatable (default: all)")
    parser.add_argument("--folder", type=Path, help="where exported models are kept for the next run")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"expected tables among {', '.join(TABLES)}, got {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        arguments.folder = arguments.folder or Path(scratch)
        for name in arguments.tables or TABLES:
            TABLES[name](arguments)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
