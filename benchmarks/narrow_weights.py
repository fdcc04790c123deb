"""What products with 8-bit and 4-bit weights cost on `local`, in times their framework's. It needs an idle machine."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import onnx
from big_cores import beside_framework
from harness import print_table

import boardrun
from support.narrow_models import Graph, dequantized, dynamic_int8, hybrid_dense, packed

DEPTH, COLUMNS = 768, 3072  # as in a layer of GPT-2
ROWS = (1, 8, 128)


def weight_only(g, x, depth, columns):
    return g.node("MatMul", x, dequantized(g, [depth, columns], axis=1))


def save_onnx(form, folder):
    g = Graph()
    onnx.save(g.model(form(g, g.input(["rows", DEPTH]), DEPTH, COLUMNS)), folder / "product.onnx")
    return folder / "product.onnx"


def save_tflite(dtype, block, folder):
    content = hybrid_dense([-1, DEPTH], COLUMNS, dtype, block=block, asymmetricQuantizeInputs=True)
    (folder / "product.tflite").write_bytes(content)
    return folder / "product.tflite"


FORMS = {
    "ONNX, dynamic int8": partial(save_onnx, dynamic_int8),
    "ONNX, MatMulNBits of 4 bits": partial(save_onnx, packed),
    "The same with `accuracy_level=4`": partial(save_onnx, partial(packed, accuracy_level=4)),
    "ONNX, int8 behind DequantizeLinear": partial(save_onnx, weight_only),
    "TFLite, hybrid int8": partial(save_tflite, "int8", 0),
    "TFLite, hybrid int4": partial(save_tflite, "int4", 0),
    "The same in blocks of 32": partial(save_tflite, "int4", 32),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runs", type=int, default=100)
    options = vars(parser.parse_args())
    table = []
    with tempfile.TemporaryDirectory() as folder, boardrun.connect("local") as device:
        for title, save in FORMS.items():
            path = save(Path(folder))
            inputs = ([Graph().floats([rows, DEPTH])] for rows in ROWS)
            pairs = [beside_framework(path, device, inputs=each, dynamic=True, **options) for each in inputs]
            table.append([title, *(ours.usecs / theirs.usecs for ours, theirs in pairs)])
    print_table([f"Rows of {DEPTH} by {DEPTH}x{COLUMNS}", *map(str, ROWS)], table)


if __name__ == "__main__":
    main()
