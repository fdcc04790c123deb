"""Resizing an image, with the positions that LiteRT computes."""

from typing import Any

import numpy as np

from boardrun.formats.tflite.repairs.layout import constant
from boardrun.formats.tflite.rewriter import TfliteNode
from boardrun.kernels.mlir.kernel import KernelWriter
from boardrun.kernels.mlir.numbers import Number
from boardrun.rewriting.repairs import RefusedError
from boardrun.tensors.arrays import Array


def _positions(node: TfliteNode, axis: int) -> tuple[Array, int]:
    """Where each output row or column lies in the input, in float32 as LiteRT has it, and the input's size."""
    size = node[0].sizes[axis]
    count = int(constant(node, 1)[axis - 1])
    if size < 0:
        raise RefusedError("its height or width is dynamic; export the model with those fixed")
    is_aligned = node["alignCorners"] and count > 1
    scale = np.float32(size - 1) / np.float32(count - 1) if is_aligned else np.float32(size) / np.float32(count)
    return (np.arange(count, dtype=np.float32) + np.float32(0.5 * node["halfPixelCenters"])) * scale, size


def resize_nearest(node: TfliteNode) -> None:
    def write(kernel: KernelWriter, x: Any, rows: Any, columns: Any) -> Any:
        shape = [x.shape[0], *rows.shape, *columns.shape, x.shape[3]]
        return kernel.compute(shape, lambda batch, row, column, channel: x[batch, rows[row], columns[column], channel])

    axes = (_positions(node, axis) for axis in (1, 2))
    tables = (np.minimum(np.floor(at.astype(float) + 0.5 * node["alignCorners"]), size - 1) for at, size in axes)
    node.kernel(write, [node[0], *(node.constant(table.astype(np.int32)) for table in tables)])


def resize_bilinear(node: TfliteNode) -> None:
    """An integer is interpolated with weights of 10 bits."""
    is_integer = "int" in node[0].dtype
    tables = []
    for axis in 1, 2:
        at, size = _positions(node, axis)
        at = at - np.float32(0.5 * node["halfPixelCenters"])
        if is_integer and not node[0].was_unsigned:  # LiteRT rounds the scale to 10 bits too
            ends = int(node["alignCorners"] and len(at) > 1)
            step = (1024 * (size - ends) + (len(at) - ends) // 2) // (len(at) - ends)
            at = (np.arange(len(at)) * step + (step // 2 - 512) * node["halfPixelCenters"]) / 1024
        lower = np.floor(at)
        share = at - np.floor(at)
        tables += [np.clip([lower, np.ceil(at)], 0, size - 1).astype(np.int32)]
        tables += [np.rint(share * 1024).astype(np.int32) if is_integer else share.astype(np.float32)]

    def write(kernel: KernelWriter, x: Any, rows: Any, downward: Any, columns: Any, rightward: Any) -> Any:
        wide = {"int8": "int32", "int16": "int64"}.get(x.dtype, x.dtype)

        def mixed(pair: list[Number], share: Number) -> Number:
            return pair[0] * ((1024 if is_integer else 1) - share.to(wide)) + pair[1] * share.to(wide)

        def element(batch: Number, row: Number, column: Number, channel: Number) -> Number:
            corners = [
                [x[batch, rows[y, row], columns[side, column], channel].to(wide) for side in (0, 1)] for y in (0, 1)
            ]
            value = mixed([mixed(pair, rightward[column]) for pair in corners], downward[row])
            return ((value + (1 << 19) - (value < 0).to(wide)) >> 20).to(x.dtype) if is_integer else value

        return kernel.compute([x.shape[0], *downward.shape, *rightward.shape, x.shape[3]], element)

    node.kernel(write, [node[0], *map(node.constant, tables)])
