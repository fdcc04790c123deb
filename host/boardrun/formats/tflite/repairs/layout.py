"""Operators that move elements."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from boardrun.formats.tflite.folding import fold
from boardrun.formats.tflite.graph import listed
from boardrun.formats.tflite.rewriter import TfliteNode
from boardrun.kernels.mlir.kernel import KernelWriter
from boardrun.kernels.mlir.numbers import Number, Scalar, equal, where
from boardrun.kernels.mlir.positions import slice_range
from boardrun.rewriting.expansion import check_computed_constant
from boardrun.rewriting.repairs import RefusedError
from boardrun.tensors.arrays import numpy_dtype


def constant(node: TfliteNode, place: int) -> Any:
    """Returns the value of an input that must be the same in every call."""
    value = fold(node.rewriter.subgraph, node[place])
    if value is None:
        raise RefusedError(f"its input {place} is not a constant; export the model with static shapes")
    return value


def strided_slice(node: TfliteNode) -> None:
    strides = constant(node, 3).tolist()

    def is_set(mask: str, entry: int) -> bool:
        return bool(node[f"{mask}Mask"] >> entry & 1)

    def entries(rank: int) -> Iterator[int | None]:
        """None stands for a whole axis that no entry names."""
        unnamed = rank - sum(not (is_set("ellipsis", at) or is_set("newAxis", at)) for at in range(len(strides)))
        for at in range(len(strides)):
            yield from [None] * unnamed if is_set("ellipsis", at) else [at]
        if not node["ellipsisMask"]:
            yield from [None] * unnamed

    def bound(tensor: Any, place: int, entry: int) -> Scalar:
        return tensor[entry].to("index") if node[place].data is None else int(node[place].array[entry])

    def write(kernel: KernelWriter, x: Any, begins: Any, ends: Any, _: Any) -> Any:
        def bounds(entry: int) -> tuple[Scalar, Scalar]:
            """Returns the start and the stop. None stands for an end of the axis."""
            start = None if is_set("begin", entry) else bound(begins, 1, entry)
            stop = None if is_set("end", entry) else bound(ends, 2, entry)
            if node["offset"] and stop is not None:
                stop = stop + bound(begins, 1, entry)
            return start, stop

        def element(*at: Number) -> Any:
            return x[[start if axis is None else at[axis] * stride + start for start, stride, axis in sources]]

        shape = []
        sources: list[tuple[Scalar, int, int | None]] = []  # for each axis of x: a start, a stride and an output's axis
        sizes = iter(x.shape)
        for entry in entries(x.rank):
            if entry is not None and is_set("newAxis", entry):
                shape.append(1)
                continue
            size = next(sizes)
            stride = 1 if entry is None else strides[entry]
            start, stop = (None, None) if entry is None else bounds(entry)
            start, length = slice_range(size, start, stop, stride)
            if entry is not None and is_set("shrinkAxis", entry):
                kernel.require((start >= 0) & (start < size), "an index within the axis that it takes out")
                sources.append((start, stride, None))
            else:
                sources.append((start, stride, len(shape)))
                shape.append(length)
        return kernel.compute(shape, element)

    node.kernel(write)


def is_plain_slice(node: TfliteNode) -> bool:
    has_options = node["offset"] or node["ellipsisMask"] or node["newAxisMask"] or node["shrinkAxisMask"]
    are_constant = all(node[place].data is not None for place in (1, 2, 3))
    return are_constant and not has_options and node[3].array.tolist() == [1] * len(node[0].shape)


def split_without_rest(node: TfliteNode) -> None:
    """A size of -1 stands for what the others leave."""
    sizes = constant(node, 1)
    whole = node[0].sizes[constant(node, 2).item()]
    if whole < 0:
        raise RefusedError("the axis that it splits is dynamic; export the model with static shapes")
    rest = whole - sizes.sum() - 1  # the sum includes the -1
    node.again(node[0], node.constant(np.where(sizes < 0, rest, sizes).astype(sizes.dtype)))


def gather(node: TfliteNode) -> None:
    def write(kernel: KernelWriter, x: Any, indices: Any) -> Any:
        axis = node["axis"] % x.rank
        batch = node["batchDims"]
        if batch < 0:
            batch += indices.rank
        indices = kernel.fitted(indices, [*x.shape[:batch], *indices.shape[batch:]])
        end = axis + indices.rank - batch
        shape = [*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :]]
        return kernel.compute(
            shape, lambda *at: x.checked([*at[:axis], indices[*at[:batch], *at[axis:end]], *at[end:]])
        )

    node.kernel(write)


def change_rank(node: TfliteNode) -> None:
    """Adds an axis of size 1, or takes out those that are named, or else all."""

    def write(kernel: KernelWriter, x: Any) -> Any:
        if node.name == "EXPAND_DIMS":
            place = constant(node, 1).item() % (x.rank + 1)
            return x.reshape([*x.shape[:place], 1, *x.shape[place:]])
        named = [axis % x.rank for axis in listed(node["squeezeDims"])]
        axes = named or [axis for axis, size in enumerate(x.shape) if size == 1]
        for axis, size in enumerate(x.shape):
            if axis in axes:
                kernel.require(equal(size, 1), "a size of 1 on each axis that it takes out")
        return x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])

    node.kernel(write, [node[0]])


def select_rows(node: TfliteNode) -> None:
    def write(kernel: KernelWriter, rows: Any, chosen: Any, other: Any) -> Any:
        rows = kernel.fitted(rows, chosen.shape[:1])
        other = kernel.fitted(other, chosen.shape)
        return kernel.compute(chosen.shape, lambda *at: where(rows[at[0]], chosen[at], other[at]))

    node.kernel(write)


def one_hot(node: TfliteNode) -> None:
    def write(kernel: KernelWriter, indices: Any, _: Any, on: Any, off: Any) -> Any:
        def element(*at: Number) -> Scalar:
            return where(indices[*at[:axis], *at[axis + 1 :]].to("index").equals(at[axis]), on.item(), off.item())

        axis = node["axis"] % (indices.rank + 1)
        return kernel.compute([*indices.shape[:axis], constant(node, 1).item(), *indices.shape[axis:]], element)

    node.kernel(write)


def fill(node: TfliteNode) -> None:
    def write(kernel: KernelWriter, sizes: Any, value: Any) -> Any:
        shape = [each.to("index") for each in sizes] if node[0].data is None else node[0].array.tolist()
        return kernel.compute(shape, lambda *at: value.item())

    node.kernel(write)


def densify(node: TfliteNode) -> None:
    """The levels of a sparse tensor are its axes, and then those of a block, each dense or compressed."""
    sparse = node[0]
    form = node[0].stored.sparsity
    order = list(form.traversalOrder)
    blocked = [] if form.blockMap is None else list(form.blockMap)
    check_computed_constant(math.prod(sparse.shape) * numpy_dtype(sparse.dtype).itemsize)
    places = np.zeros(1, np.int64)
    coordinates = np.zeros((0, 1), np.int64)  # of what each level reaches
    for level in form.dimMetadata:
        if level.arraySegments is None:
            counts = level.denseSize
            own = np.tile(np.arange(level.denseSize), len(places))
        else:
            counts = np.diff(level.arraySegments.values.astype(np.int64))
            own = level.arrayIndices.values
        coordinates = np.vstack([np.repeat(coordinates, counts, axis=1), own])
        places = np.arange(len(own))
    by_axis = coordinates[np.argsort(order)]
    rank = len(sparse.shape)
    for block, axis in enumerate(blocked):
        block_size = form.dimMetadata[order.index(rank + block)].denseSize
        by_axis[axis] = by_axis[axis] * block_size + by_axis[rank + block]
    array = np.zeros(sparse.shape, numpy_dtype(sparse.dtype))
    array[tuple(by_axis[:rank])] = np.frombuffer(sparse.data, array.dtype)
    node.output.fill(array)
