"""Finds the best element along an axis."""

from collections.abc import Callable, Sequence
from typing import Any

from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, Scalar, where


def best_index(
    kernel: KernelWriter, x: Tensor, axis: int, at: Sequence[Scalar], beats: Callable[..., Number]
) -> Number:
    """Returns the last index for which `beats(index, value, best index, best value)`. The best index starts as -1."""

    def step(index: Number, found: Number, best: Number) -> tuple[Scalar, Scalar]:
        value = x.along(axis, index, at)
        wins = beats(index, value, found, best)
        return where(wins, index, found), where(wins, value, best)

    found: Number = kernel.repeat(x.shape[axis], step, kernel.number(-1, "index"), kernel.number(0, x.dtype))[0]
    return found


def extreme_indices(
    kernel: KernelWriter, x: Tensor, axis: int, dtype: str, *, is_largest: bool, takes_last: bool = False
) -> Any:
    """Returns the indices of the largest or smallest elements along an axis, which the result lacks."""

    def beats(index: Number, value: Number, found: Number, best: Number) -> Number:
        return (found < 0) | (value > best if is_largest else value < best) | (value.equals(best) & takes_last)

    shape = [*x.shape[:axis], *x.shape[axis + 1 :]]
    return kernel.compute(shape, lambda *at: best_index(kernel, x, axis, [*at[:axis], 0, *at[axis:]], beats).to(dtype))
