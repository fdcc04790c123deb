"""Arithmetic on indices and sizes, each of which may be static or dynamic."""

import math
from collections.abc import Sequence

from boardrun.compiler.kernels.numbers import Scalar, equal, maximum, minimum, where


def unravel(index: Scalar, shape: Sequence[Scalar]) -> list[Scalar]:
    return [index // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def from_start(index: Scalar, size: Scalar) -> Scalar:
    """A negative index counts from the end."""
    return where(index < 0, index + size, index)


def within(index: Scalar, size: Scalar) -> Scalar:
    """The nearest index that is in range."""
    return maximum(minimum(index, size - 1), 0)


def wrapped(index: Scalar, size: Scalar) -> Scalar:
    return (index % size + size) % size


def lookup(key: Scalar, keys: Sequence[Scalar], values: Sequence[Scalar], default: Scalar) -> Scalar:
    for own, value in zip(keys, values, strict=True):
        default = where(equal(own, key), value, default)
    return default


def slice_range(size: Scalar, start: Scalar, stop: Scalar, step: Scalar) -> tuple[Scalar, Scalar]:
    """The first index and the length of a slice, by Python's rules. None stands for an end."""
    is_backward = step < 0
    lowest, highest = where(is_backward, -1, 0), where(is_backward, size - 1, size)
    ends = where(is_backward, highest, lowest), where(is_backward, lowest, highest)
    start, stop = (
        end if each is None else minimum(maximum(from_start(each, size), lowest), highest)
        for each, end in zip((start, stop), ends, strict=True)
    )
    span = where(is_backward, start - stop, stop - start)
    return start, where(span > 0, (span - 1) // abs(step) + 1, 0)
