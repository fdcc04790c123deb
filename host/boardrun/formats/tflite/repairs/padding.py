"""Padding that the converter gets wrong. Where it depends on a dynamic size, the converter takes some fixed size."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from boardrun.formats.tflite.graph import TfliteTensor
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


def _overhangs(node: TfliteNode, sizes: Any) -> list[Any]:
    """Returns by how much SAME's windows are higher and wider than an image. Less than 0 is left over at its end."""
    if "POOL" in node.name:
        spans = [node["filterHeight"], node["filterWidth"]]
    else:
        dilations = node["dilationHFactor"], node["dilationWFactor"]
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(node[1].shape[1:3], dilations, strict=True)]
    strides = node["strideH"], node["strideW"]
    return [span - 1 - (size - 1) % stride for size, span, stride in zip(sizes, spans, strides, strict=True)]


def pads_beside_leftovers(node: TfliteNode) -> bool:
    """Returns whether SAME pads one axis, while the windows do not reach the end of the other."""
    if node["padding"] != schema.Padding.SAME:
        return False
    overhangs = _overhangs(node, node[0].shape[1:3])
    return bool(min(overhangs) < 0 < max(overhangs))


def cut_leftovers(node: TfliteNode) -> None:
    image = node[0]
    cuts = [0, *(min(overhang, 0) for overhang in _overhangs(node, image.shape[1:3])), 0]

    def write(kernel: KernelWriter, x: Tensor) -> Any:
        shape = [size + cut if cut else size for size, cut in zip(x.shape, cuts, strict=True)]
        return kernel.compute(shape, lambda *at: x[at])

    shorter = _resized(node, cuts)
    node.kernel(write, [image], [shorter])
    node.again(shorter)


def _resized(node: TfliteNode, changes: Sequence[Any]) -> TfliteTensor:
    """Returns a new tensor like the node's image, with that much more on each axis."""
    image = node[0]
    shape = tuple(size + change for size, change in zip(image.shape, changes, strict=True))
    signature = tuple(-1 if old < 0 else new for old, new in zip(image.sizes, shape, strict=True))
    return replace(node.new(image), shape=shape, signature=signature)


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
        filling = -math.inf if "float" in image.dtype else integer_range(image.dtype)[0]
    else:
        filling = image.zero_point if image.scales else 0

    def totals(sizes: Any) -> list[Scalar]:
        return [maximum(overhang, 0) for overhang in _overhangs(node, sizes)]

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

    padded = _resized(node, [0, *totals(image.shape[1:3]), 0])
    node.kernel(write, [image], [padded])
    node.again(padded, padding=schema.Padding.VALID)
