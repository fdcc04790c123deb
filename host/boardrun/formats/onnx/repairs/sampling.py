"""AffineGrid, GridSample, and the detectors' NonMaxSuppression."""

import itertools
import math
from typing import Any

from boardrun.formats.onnx.repairs.operands import integers
from boardrun.formats.onnx.repairs.resize import cubic
from boardrun.formats.onnx.values import OnnxNode
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, Scalar, maximum, minimum, where
from boardrun.kernels.mlir.positions import unravel, within
from boardrun.kernels.mlir.suppression import DROPPED, choose_boxes, overlap

_FAR = 1e9  # outside any image, and still an index


def affine_grid(node: OnnxNode) -> Any:
    def unit(index: Number, size: Scalar) -> Scalar:
        at = index.to("float32")
        extent = index.like(size).to("float32")
        return where(extent > 1, at * 2 / (extent - 1) - 1, -1) if node["align_corners"] else (at * 2 + 1) / extent - 1

    def write(kernel: KernelWriter, theta: Tensor, given: Tensor) -> Any:
        def element(batch: Number, *at: Number) -> Number:
            units = map(unit, at[-2::-1], sizes[::-1])
            terms = (theta[batch, at[-1], column].to("float32") * each for column, each in enumerate(units))
            return sum(terms, theta[batch, at[-1], len(sizes)].to("float32")).to(theta.dtype)

        count, _, *sizes = integers(node, 1, given)
        theta = kernel.fitted(theta, [count, len(sizes), len(sizes) + 1])
        return kernel.compute([count, *sizes, len(sizes)], element)

    return node.kernel(write)


def grid_sample(node: OnnxNode) -> Any:
    mode = node["mode"]
    padding = node["padding_mode"]
    margin = 0 if node["align_corners"] else 0.5

    def folded(at: Number, size: Number) -> Scalar:
        if padding != "reflection":
            return at.clamp(0, size - 1) if padding == "border" else at
        span = size - 1 + 2 * margin
        turns = (abs(at + margin) / (span * 2)).apply("math.floor")
        return where(span > 0, span - abs(abs(at + margin) - turns * span * 2 - span) - margin, 0)

    def weight_of(place: Number, at: Number) -> Scalar:
        if mode == "nearest":
            return at.like(1)
        distance = abs(at - place)
        return 1 - distance if mode == "linear" else cubic(distance, -0.75)

    def taps(unit: Number, size: Scalar) -> list[tuple[Scalar, Scalar]]:
        """Indices with their weights."""
        extent = unit.like(size)
        at = ((unit + 1) * (extent - 1 + 2 * margin) / 2 - margin).clamp(-_FAR, _FAR)
        at = at if mode == "cubic" else folded(at, extent)
        if mode == "nearest":
            places = [at.apply("math.roundeven")]
        else:
            places = [at.apply("math.floor") + step for step in (range(2) if mode == "linear" else range(-1, 3))]
        found = []
        for place in places:
            weight = weight_of(place, at)
            index = within((folded(place, extent) if mode == "cubic" else place).to("index"), size)
            found.append((index, where(padding == "zeros" and ~index.equals(place.to("index")), 0, weight)))
        return found

    def write(kernel: KernelWriter, x: Tensor, grid: Tensor) -> Any:
        def element(batch: Number, channel: Number, *at: Number) -> Any:
            axes = [
                taps(grid[batch, *at, len(at) - 1 - axis].to("float32"), size) for axis, size in enumerate(x.shape[2:])
            ]
            corners = (zip(*corner, strict=True) for corner in itertools.product(*axes))
            terms = (
                math.prod(weights, start=x[batch, channel, *indices].to("float32")) for indices, weights in corners
            )
            total: Any = sum(terms)
            return total.to(x.dtype)

        grid = kernel.fitted(grid, [x.shape[0], *grid.shape[1:-1], x.rank - 2])
        return kernel.compute([*x.shape[:2], *grid.shape[1:-1]], element)

    return node.kernel(write)


def suppress(node: OnnxNode) -> Any:
    def write(kernel: KernelWriter, boxes: Tensor, scores: Tensor, most: Any, threshold: Any, lowest: Any) -> Any:
        def corners(batch: Number, box: Number) -> list[Number]:
            a, b, c, d = (boxes[batch, box, at] for at in range(4))
            if node["center_point_box"]:
                return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
            return [a.at_most(c), b.at_most(d), a.at_least(c), b.at_least(d)]

        def overlaps(batch: Number, first: Number, second: Number) -> Any:
            return overlap(corners(batch, first), corners(batch, second)) > (threshold.item() if threshold else 0)

        def row(index: Number) -> tuple[Scalar, Scalar, Scalar, Scalar]:
            batch, class_, round_ = unravel(index, [*scores.shape[:2], maximum(rounds, 1)])
            box = chosen[round_, batch, class_]
            return batch.to("int64"), class_.to("int64"), box.to("int64"), box >= 0

        boxes = kernel.fitted(boxes, [scores.shape[0], scores.shape[2], 4])
        rounds = maximum(minimum((integers(node, 2, most) or [0])[0], scores.shape[2]), 0)
        candidates = kernel.elementwise(lambda x: where(x > lowest.item(), x, DROPPED), scores) if lowest else scores
        chosen = choose_boxes(kernel, candidates, rounds, overlaps)
        return kernel.compute([scores.shape[0] * scores.shape[1] * rounds], row)

    *columns, is_chosen = node.kernel(write, *(node[place] for place in range(5)))
    first, *others = (column.then("Unsqueeze", [1]) for column in columns)
    return first.then("Concat", *others, axis=1).then("Compress", is_chosen, axis=0)
