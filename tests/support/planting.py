"""Faults at a chosen layer, as a converter might make them: the compiler gets another file than the reference."""

import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from boardrun.compiler import build

BF16_FLAGS = [
    "--iree-global-opt-demote-contraction-inputs-type=bf16",
    "--iree-global-opt-demote-contraction-inputs-operations=all",
]
F16_FLAGS = [flag.replace("bf16", "f16") for flag in BF16_FLAGS]


def plant(monkeypatch, layer, *, fused_with=None, arch="", factor=1.02):
    """Scales that layer's output, or in TFLite its weights, in any model that has it. Returns what gets compiled.

    With `fused_with`, the fault hides unless that layer is there too, and its output is not returned.
    """
    original, compiled = build.compile_model, []

    def compile_model(source, target, *rest):
        compiled.append(source)
        if arch not in target.architecture:
            return original(source, target, *rest)
        with tempfile.TemporaryDirectory() as folder:
            changed = (
                _onnx(source, layer, fused_with, factor) if source.suffix == ".onnx" else _tflite(source, layer, factor)
            )
            (path := Path(folder, source.name)).write_bytes(changed)
            return original(path, target, *rest)

    monkeypatch.setattr(build, "compile_model", compile_model)
    return compiled


def _onnx(source, layer, fused_with, factor):
    graph = (model := onnx.load(source)).graph
    nodes, returned = {node.name: node for node in graph.node}, {value.name for value in graph.output}
    if layer in nodes and (not fused_with or (fused_with in nodes and nodes[fused_with].output[0] not in returned)):
        node = nodes[layer]
        output, node.output[0] = node.output[0], "right"
        graph.initializer.append(numpy_helper.from_array(np.float32(factor), "factor"))
        graph.node.insert(list(graph.node).index(node) + 1, helper.make_node("Mul", ["right", "factor"], [output]))
    return model.SerializeToString()


def _tflite(source, layer, factor):
    model = schema.ModelT.InitFromPackedBuf(source.read_bytes())
    graph = model.subgraphs[0]
    for operator in graph.operators:
        if [graph.tensors[index].name.decode() for index in operator.outputs] == [layer]:
            weights = graph.tensors[operator.inputs[1]]
            buffer, dtype = (
                model.buffers[weights.buffer],
                np.int8 if weights.type == schema.TensorType.INT8 else np.float32,
            )
            values = buffer.data.view(dtype) * factor
            buffer.data = (values.round().clip(-127, 127) if dtype == np.int8 else values).astype(dtype).view(np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
