"""Operators that squeeze, cut, pad or repeat a tensor."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from boardrun.formats.onnx.dynamic.shape_tensors import listed_sizes
from boardrun.formats.onnx.repairs.operands import checked_axes, integers
from boardrun.formats.onnx.values import OnnxNode, Value
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, Scalar, equal, maximum, minimum, where
from boardrun.kernels.mlir.positions import LARGEST, lookup, slice_range, within, wrapped


def _places_after(axes: Sequence[Scalar], rank: int) -> list[Scalar]:
    """Where each axis stands once `axes` are taken out, or -1 if it is one of them."""
    places = (axis - sum(where(other < axis, 1, 0) for other in axes) for axis in range(rank))
    return [lookup(axis, axes, [-1] * len(axes), place) for axis, place in enumerate(places)]


def without_axes(shape: Sequence[Scalar], axes: Sequence[Scalar]) -> list[Scalar]:
    places = _places_after(axes, len(shape))
    return [lookup(axis, places, shape, 1) for axis in range(len(shape) - len(axes))]


def reshaped_like(node: OnnxNode, value: Value, model: Value) -> Any:
    return node.kernel(lambda kernel, x, other: x.reshape(other.shape), value, model)


def squeeze(node: OnnxNode) -> Any:
    def write(kernel: KernelWriter, x: Tensor, given: Tensor) -> Tensor:
        for axis in (axes := checked_axes(kernel, integers(node, 1, given), x.rank)):
            kernel.require(equal(lookup(axis, range(x.rank), x.shape, 1), 1), "axes of size 1 for Squeeze")
        return x.reshape(without_axes(x.shape, axes))

    return node.kernel(write)


def drops_dynamic_axis(node: OnnxNode) -> bool:
    return bool(node[1]) and not all(isinstance(node[0].shape[axis], int) for axis in node[1].array.reshape(-1))


def unsqueeze(node: OnnxNode) -> Any:
    def write(kernel: KernelWriter, x: Tensor, given: Tensor) -> Tensor:
        rank = x.rank + len(axes := integers(node, 1, given))
        places = _places_after(checked_axes(kernel, axes, rank), rank)
        return x.reshape([lookup(place, range(x.rank), x.shape, 1) for place in places])

    return node.kernel(write)


def _cut(kernel: KernelWriter, x: Tensor, axes: Sequence[Scalar], *parts: Sequence[Scalar]) -> Any:
    """`parts` are the first indices, lengths and steps on those axes."""

    def element(*at: Number) -> Number:
        pairs = zip(at, ranges, strict=True)
        return x[[index if (first, step) == (0, 1) else index * step + first for index, (first, _, step) in pairs]]

    ranges = [
        [lookup(axis, axes, part, default) for part, default in zip(parts, (0, size, 1), strict=True)]
        for axis, size in enumerate(x.shape)
    ]
    return kernel.compute([length for _, length, _ in ranges], element)


def slice_(node: OnnxNode) -> Any:
    def write(kernel: KernelWriter, x: Tensor, *given: Tensor | None) -> Any:
        starts, stops, axes, steps = (integers(node, place, each) for place, each in enumerate(given, 1))
        axes = checked_axes(kernel, axes or list(range(len(starts))), x.rank)
        steps = steps or [1] * len(starts)
        ranges = []
        for start, stop, axis, step in zip(starts, stops, axes, steps, strict=True):
            kernel.require((step < 0) | (step > 0), "steps of Slice that are not 0")
            size = lookup(axis, range(x.rank), x.shape, 0)
            stop = where((step < 0) & equal(stop, LARGEST), -LARGEST, stop)  # "to the end", in onnxruntime
            ranges.append(slice_range(size, maximum(start, -size), stop, step))
        return _cut(kernel, x, axes, [first for first, _ in ranges], [length for _, length in ranges], steps)

    return node.kernel(write, *(node[place] for place in range(5)))


def split(node: OnnxNode) -> Any:
    def write(kernel: KernelWriter, x: Tensor, given: Tensor | None) -> Any:
        axis = node["axis"] % x.rank
        size = x.shape[axis]
        count = len(node.wanted)
        most = (size + count - 1) // count
        lengths = integers(node, 1, given) or [minimum(most, maximum(size - most * part, 0)) for part in range(count)]
        kernel.require(
            equal(sum(map(abs, lengths)), size) & equal(sum(lengths), size), "parts of Split that add up to its axis"
        )
        pairs = zip(accumulate(lengths, initial=0), lengths, strict=False)
        return [_cut(kernel, x, [axis], [first], [length], [1]) for first, length in pairs]

    length = node[0].shape[node["axis"]]
    if not node[1] and isinstance(length, int) and length % len(node.wanted) == 0:
        return node.again(node[0], [length // len(node.wanted)] * len(node.wanted), num_outputs=None)
    return node.kernel(write, node[0], node[1])


def padded(kernel: KernelWriter, x: Tensor, pads: Sequence[tuple[Scalar, Scalar]], mode: str, filling: Any) -> Any:
    """`filling` is a number, or a tensor of one. A negative pad cuts first."""

    def source(index: Scalar, size: Scalar) -> Scalar:
        if mode == "reflect":
            index = wrapped(index, period := maximum(size * 2 - 2, 1))
            return minimum(index, period - index)
        return wrapped(index, size) if mode == "wrap" else within(index, size)

    def element(*at: Number) -> Scalar:
        indices = list[Scalar](at)
        for axis in axes:
            indices[axis] = source(at[axis] - maximum(pads[axis][0], 0), kept[axis]) + cuts[axis]
        return x[indices]

    axes = [axis for axis, pair in enumerate(pads) if pair != (0, 0)]
    shape = list(x.shape)
    kept = list(x.shape)
    cuts = [maximum(-before, 0) for before, _ in pads]
    for axis in axes:
        shape[axis] += sum(pads[axis])
        kept[axis] = maximum(kept[axis] - cuts[axis] - maximum(-pads[axis][1], 0), 0)
        has_source = (mode == "constant") | (kept[axis] > 0) | equal(shape[axis], 0)
        kernel.require((shape[axis] >= 0) & has_source, "pads that fit their input")
    if mode != "constant":
        return kernel.compute(shape, element)
    number = filling.item if isinstance(filling, Tensor) else partial(kernel.number, filling, x.dtype)
    start = [minimum(maximum(pads[axis][0], 0), shape[axis]) if axis in axes else 0 for axis in range(x.rank)]
    part = _cut(kernel, x, range(x.rank), cuts, kept, [1] * x.rank)
    return kernel.compute(shape, lambda *at: number()).with_part(start, part)


def pad(node: OnnxNode) -> Any:
    def write(kernel: KernelWriter, x: Tensor, given: Tensor, filling: Tensor | None, some: Tensor | None) -> Any:
        pads = integers(node, 1, given)
        axes = checked_axes(kernel, integers(node, 3, some) or list(range(x.rank)), x.rank)
        sides = pads[: len(axes)], pads[len(axes) :]
        pairs = [(lookup(axis, axes, sides[0], 0), lookup(axis, axes, sides[1], 0)) for axis in range(x.rank)]
        return padded(kernel, x, pairs, node["mode"], filling or 0)

    return node.kernel(write, *(node[place] for place in range(4)))


def expand(node: OnnxNode) -> Any:
    def write(kernel: KernelWriter, x: Tensor, given: Tensor) -> Any:
        wanted = integers(node, 1, given)
        known = listed_sizes(node[1]) or []
        for axis in range(-min(len(known), x.rank), 0):
            if known[axis] == node[0].sizes[axis]:
                wanted[axis] = x.shape[axis]  # that very number, which needs no check
        shape = kernel.common_shape(x.shape, wanted, got=[x, wanted])
        return kernel.compute(shape, lambda *at: x.broadcast(at, shape))

    return node.kernel(write)
