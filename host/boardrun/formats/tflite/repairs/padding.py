"""Padding that depends on a dynamic size, for which the converter takes some fixed size."""

import math
from dataclasses import replace
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from boardrun.formats.tflite.repairs.layout import constant
from boardrun.formats.tflite.rewriter import TfliteNode
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, Scalar, maximum, where
from boardrun.kernels.mlir.positions import within
from boardrun.rewriting.repairs import RefusedError
from boardrun.tensors.arrays import integer_range


def mirror(node: TfliteNode) -> None:
    margins = constant(node, 1).tolist()
    skipped = int(node["mode"] == schema.MirrorPadMode.REFLECT)  # the element at the edge is not repeated

    def write(kernel: KernelWriter, x: Tensor) -> Any:
        def source(index: Number, size: Scalar, before: int) -> Scalar:
            place = index - before
            return where(place < 0, skipped - 1 - place, where(place >= size, 2 * size - 1 - skipped - place, place))

        def element(*at: Number) -> Number:
            axes = zip(at, x.shape, margins, strict=True)
            return x[[source(index, size, pair[0]) if any(pair) else index for index, size, pair in axes]]

        shape = []
        for size, pair in zip(x.shape, margins, strict=True):
            if any(pair):
                kernel.require(size >= max(pair) + skipped, "an input that is as long as what is mirrored")
            shape.append(size + sum(pair) if any(pair) else size)
        return kernel.compute(shape, element)

    node.kernel(write, [node[0]])


def follows_dynamic_size(node: TfliteNode) -> bool:
    """Returns whether a window's padding differs from size to size, as it does with SAME and a stride."""
    strides = node["strideH"], node["strideW"]
    is_open = any(size < 0 and stride > 1 for size, stride in zip(node[0].sizes[1:3], strides, strict=False))
    return node["padding"] == schema.Padding.SAME and is_open


def pad_first(node: TfliteNode) -> None:
    """Pads the image in a kernel, so that the layer itself needs no padding."""
    image = node[0]
    if node.name == "AVERAGE_POOL_2D":
        raise RefusedError(
            "it has SAME padding and a stride on a dynamic size; export it with fixed sizes, or give --dims"
        )
    if node.name == "MAX_POOL_2D":
        spans = [node["filterHeight"], node["filterWidth"]]
        filling = -math.inf if "float" in image.dtype else integer_range(image.dtype)[0]
    else:
        dilations = node["dilationHFactor"], node["dilationWFactor"]
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(node[1].shape[1:3], dilations, strict=True)]
        filling = image.zero_point if image.scales else 0
    strides = node["strideH"], node["strideW"]

    def totals(sizes: Any) -> list[Scalar]:
        axes = zip(sizes, spans, strides, strict=True)
        return [maximum(span - 1 - (size - 1) % stride, 0) for size, span, stride in axes]

    def write(kernel: KernelWriter, x: Tensor) -> Any:
        def element(item: Number, y: Number, across: Number, channel: Number) -> Scalar:
            row = y - added_rows // 2
            column = across - added_columns // 2
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            return where(is_inside, x[item, within(row, height), within(column, width), channel], filling)

        batch, height, width, channels = x.shape
        kernel.require((height > 0) & (width > 0), "an image that has elements")
        added_rows, added_columns = totals([height, width])
        return kernel.compute([batch, height + added_rows, width + added_columns, channels], element)

    added = [0, *totals(image.shape[1:3]), 0]
    shape = tuple(size + more for size, more in zip(image.shape, added, strict=True))
    signature = tuple(-1 if old < 0 else new for old, new in zip(image.sizes, shape, strict=True))
    padded = replace(node.new(image), shape=shape, signature=signature)
    node.kernel(write, [image], [padded])
    node.again(padded, padding=schema.Padding.VALID)
