"""Resize, one axis at a time. Positions are computed in float32, as onnxruntime does, so ties fall the same way."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from boardrun.formats.onnx.repairs.operands import elements, integers
from boardrun.formats.onnx.values import OnnxNode
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, Scalar, equal, maximum, minimum, where
from boardrun.kernels.mlir.positions import within
from boardrun.rewriting.repairs import RefusedError
from boardrun.tensors.arrays import integer_range


class ResizedAxis(NamedTuple):
    number: int
    size: Scalar
    length: Scalar  # of the output
    scale: Scalar
    start: Scalar = 0
    end: Scalar = 1


# Where output element x lies in the input. The arguments after it are those of a ResizedAxis, as floats.
_POSITIONS: dict[str, Any] = {
    "asymmetric": lambda x, size, length, scale, *_: x / scale,
    "half_pixel": lambda x, size, length, scale, *_: (x + 0.5) / scale - 0.5,
    "tf_half_pixel_for_nn": lambda x, size, length, scale, *_: (x + 0.5) / scale,
    "pytorch_half_pixel": lambda x, size, length, scale, *_: where(length > 1, (x + 0.5) / scale - 0.5, 0),
    "align_corners": lambda x, size, length, *_: where(length > 1, x * (size - 1) / (length - 1), 0),
    "half_pixel_symmetric": lambda x, size, length, scale, *_: (
        size / 2 * (1 - length / (scale * size)) + (x + 0.5) / scale - 0.5
    ),
    "tf_crop_and_resize": lambda x, size, length, _, start, end: where(
        length > 1, start * (size - 1) + x * (end - start) * (size - 1) / (length - 1), (start + end) * 0.5 * (size - 1)
    ),
}
_ROUNDINGS: dict[str, Callable[[Number], Number]] = {
    "floor": lambda x: x.apply("math.floor"),
    "ceil": lambda x: x.apply("math.ceil"),
    "round_prefer_floor": lambda x: (x - 0.5).apply("math.ceil"),
    "round_prefer_ceil": lambda x: (x + 0.5).apply("math.floor"),
}


def resize(node: OnnxNode) -> Any:
    transformation = node["coordinate_transformation_mode"]
    for name, known in (
        ("coordinate_transformation_mode", _POSITIONS),
        ("nearest_mode", _ROUNDINGS),
        ("mode", ("nearest", "linear", "cubic")),
    ):
        if node[name] not in known:
            raise RefusedError(f"it is not valid ONNX: it has {name}={node[name]}")

    def write(kernel: KernelWriter, x: Tensor, *given: Tensor | None) -> Any:
        def positions(axis: ResizedAxis) -> Any:
            def position(at: Number) -> Scalar:
                return _POSITIONS[transformation](*(kernel.number(each, "float32") for each in (at, *axis[1:])))

            return kernel.compute([axis.length], position)

        def finished(*at: Number) -> Scalar:
            value = y[at]
            if value.dtype != x.dtype and "int" in x.dtype:
                rounded = value if x.dtype == "int32" else value.apply("math.roundeven")  # onnxruntime cuts those off
                value = rounded.clamp(*integer_range(x.dtype))
            if transformation == "tf_crop_and_resize":
                for axis, table in zip(axes, tables, strict=True):
                    is_before = table[at[axis.number]] < 0
                    is_after = table[at[axis.number]] > kernel.number(axis.size - 1, "float32")
                    value = where(is_before | is_after, node["extrapolation_value"], value)
            return value.to(x.dtype)

        axes = [axis for axis in _axes(kernel, node, x, *given) if axis[2:] != (axis.size, 1, 0, 1)]
        y = x
        tables = list(map(positions, axes))
        if node["mode"] == "nearest":
            y = _nearest(kernel, node, x, axes, tables)
        else:
            for axis, table in zip(axes, tables, strict=True):
                y = _filtered(kernel, node, y, axis, table)
        return kernel.compute(y.shape, finished)

    # An empty region, scales or sizes stands for one that is left out.
    optional = [node[at] if node[at] and node[at].shape != [0] else None for at in (1, 2, 3)]
    return node.kernel(write, node[0], *optional)


def _real(value: Scalar) -> Scalar:
    return value.to("float32") if isinstance(value, Number) else np.float32(value)


def _whole(value: Scalar) -> Scalar:
    """Outside a kernel, IREE's cast rounds to the nearest."""
    return value.apply("math.floor").to("index") if isinstance(value, Number) else int(value)


def _axes(kernel: KernelWriter, node: OnnxNode, x: Tensor, region: Any, scales: Any, lengths: Any) -> list[ResizedAxis]:
    numbers = [axis % x.rank for axis in node["axes"] or range(x.rank)]
    sizes = [x.shape[axis] for axis in numbers]
    policy = node["keep_aspect_ratio_policy"]
    if lengths:
        lengths = integers(node, 3, lengths)
        scales = [_real(length) / _real(size) for length, size in zip(lengths, sizes, strict=True)]
        if policy != "stretch":
            scales = [reduce(minimum if policy == "not_larger" else maximum, scales)] * len(sizes)
            lengths = [_whole(scales[0] * _real(size) + 0.5) for size in sizes]
    else:
        scales = [_real(each) for each in elements(node, 2, scales)]
        lengths = [
            size if scale == 1 else _whole(scale * _real(size)) for scale, size in zip(scales, sizes, strict=True)
        ]
        if all(isinstance(scale, Number) or 1 <= scale < 2 for scale in scales):
            # onnxruntime copies an input whose shape stays.
            stays = reduce(and_, map(equal, sizes, lengths))
            one = kernel.number(1, "float32") if isinstance(stays, Number) else np.float32(1)
            scales = [scale if scale == 1 else where(stays, one, scale) for scale in scales]
    for size, length in zip(sizes, lengths, strict=True):
        kernel.require(
            (length >= 0) & ((size > 0) | equal(length, 0)),
            "a Resize to sizes that are not negative, of an input that is not empty",
        )
    ends = elements(node, 1, region) if node["coordinate_transformation_mode"] == "tf_crop_and_resize" else []
    return [
        ResizedAxis(*each, *ends[at :: len(sizes)])
        for at, each in enumerate(zip(numbers, sizes, lengths, scales, strict=True))
    ]


def _nearest(
    kernel: KernelWriter, node: OnnxNode, x: Tensor, axes: Sequence[ResizedAxis], tables: Sequence[Tensor]
) -> Any:
    def sources(axis: ResizedAxis, table: Tensor) -> Any:
        return kernel.elementwise(
            lambda at: within(_ROUNDINGS[node["nearest_mode"]](at).to("index"), axis.size).to("int32"), table
        )

    indices = {axis.number: sources(axis, table) for axis, table in zip(axes, tables, strict=True)}
    shape = [indices[axis].shape[0] if axis in indices else size for axis, size in enumerate(x.shape)]
    return kernel.compute(
        shape, lambda *at: x[[indices[axis][i] if axis in indices else i for axis, i in enumerate(at)]]
    )


def cubic(distance: Number, slope: float) -> Scalar:
    """Keys' filter."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _filtered(kernel: KernelWriter, node: OnnxNode, x: Tensor, axis: ResizedAxis, positions: Tensor) -> Any:
    """To shrink without aliasing, the filter is widened."""
    real = "float64" if x.dtype == "float64" else "float32"
    narrowing = minimum(axis.scale, np.float32(1)) if node["antialias"] else 1
    radius = 1 if node["mode"] == "linear" else 2
    reach = _whole(radius / narrowing) + 1 if node["antialias"] else radius

    def tap(output: Number, place: Number) -> tuple[Scalar, Scalar]:
        index = positions[output].apply("math.floor").to("index") + place + (1 - reach)
        distance = abs(index.to("float32") - positions[output]) * narrowing
        inside = within(index, axis.size)
        weight = (1 - distance).at_least(0) if radius == 1 else cubic(distance, node["cubic_coeff_a"])
        return inside.to("int32"), where(bool(node["exclude_outside"]) and ~inside.equals(index), 0, weight).to(real)

    def element(*at: Number) -> Number:
        def step(place: Scalar, total: Number) -> Scalar:
            weight = weights[at[axis.number], place]
            value = x.along(axis.number, indices[at[axis.number], place], at)
            return total + where(weight.equals(0), 0, weight * value.to(real))

        zero = kernel.number(0, real)
        total: Number
        if node["antialias"]:
            total = kernel.repeat(2 * reach, step, zero)
        else:
            total = reduce(lambda sum_, place: step(place, sum_), range(2 * reach), zero)
        return total / sums[at[axis.number]] if sums else total

    indices, weights = kernel.compute([axis.length, 2 * reach], tap)
    needs_sums = node["antialias"] or node["exclude_outside"]
    sums = kernel.total([axis.length], weights.shape[1], lambda *at: weights[at]) if needs_sums else None
    return kernel.compute([axis.length if at == axis.number else size for at, size in enumerate(x.shape)], element)
