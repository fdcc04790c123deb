"""Operators that are rewritten as other operators."""

import math
from dataclasses import replace

import numpy as np

from boardrun.formats.tflite.graph import TfliteTensor
from boardrun.formats.tflite.repairs.layout import constant
from boardrun.formats.tflite.repairs.quantization import as_float
from boardrun.formats.tflite.rewriter import TfliteNode

_LEAST_EXPONENT = math.log(2 / 32768)  # LiteRT's table for an int16 softmax ends there


def _of_rows(node: TfliteNode, name: str, x: TfliteTensor) -> TfliteTensor:
    row = replace(node.new(x), shape=(*x.shape[:-1], 1), signature=(*x.sizes[:-1], 1))
    return node.add(name, [x, node.constant(np.array([len(x.shape) - 1], np.int32))], row, "Reducer", keepDims=True)


def _below_maximum(node: TfliteNode, x: TfliteTensor) -> TfliteTensor:
    return node.add("SUB", [x, _of_rows(node, "REDUCE_MAX", x)], node.new(x), "Sub")


def log_softmax(node: TfliteNode) -> None:
    lowered = _below_maximum(node, node[0])
    total = _of_rows(node, "SUM", node.add("EXP", [lowered], node.new(lowered)))
    node.add("SUB", [lowered, node.add("LOG", [total], node.new(total))], node.output, "Sub")


def wide_softmax(node: TfliteNode) -> None:
    lowered = _below_maximum(node, as_float(node, node[0]))
    limited = node.elementwise(lambda x: x.at_least(_LEAST_EXPONENT), [lowered], node.new(lowered))
    node.add("QUANTIZE", [node.again(limited, outputs=[node.new(limited)])], node.output)


def plain_axes(node: TfliteNode) -> list[int]:
    return sorted({int(axis) % len(node[0].shape) for axis in constant(node, 1).flat})


def softmax_without_beta(node: TfliteNode) -> None:
    x = node[0]
    beta = node["beta"]
    if x.scales:
        scaled = node.elementwise(lambda each: each, [x], replace(node.new(x), scales=(x.scale * beta,)))
    else:
        scaled = node.elementwise(lambda each: each * beta, [x], node.new(x))
    node.again(scaled, beta=1.0)
