"""Non-maximum suppression: takes the best box, drops those that overlap it, and repeats."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, Scalar, where

DROPPED = -math.inf  # the score of a box that takes no part


def choose_boxes(kernel: KernelWriter, scores: Tensor, rounds: Scalar, overlaps: Callable[..., Number] | None) -> Any:
    """From scores[batch, class, box], the int32 boxes [round, batch, class], with -1 once none is left.

    `overlaps(batch, box, other)` says whether one drops the other. Of equal scores, the first is taken.
    """
    *groups, count = scores.shape

    def best(left: Tensor, batch: Number, class_: Number) -> Number:
        def step(box: Number, found: Number, highest: Number) -> tuple[Number, Number]:
            score = left[batch, class_, box]
            return where(score > highest, box.to("int32"), found), where(score > highest, score, highest)

        found: Number = kernel.repeat(count, step, kernel.number(-1, "int32"), kernel.number(DROPPED, scores.dtype))[0]
        return found

    def take_best(round_: Number, left: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        def remaining(batch: Number, class_: Number, box: Number) -> Scalar:
            winner = winners[batch, class_].at_least(0).to("index")
            is_dropped = box.equals(winner) | (overlaps(batch, winner, box) if overlaps else False)
            return where(is_dropped, DROPPED, left[batch, class_, box])

        winners = kernel.compute(groups, lambda batch, class_: best(left, batch, class_))
        return kernel.compute(scores.shape, remaining), chosen.with_row(round_, winners)

    return kernel.repeat(rounds, take_best, scores, kernel.full([rounds, *groups], -1, "int32"))[1]


def overlap(first: Sequence[Number], second: Sequence[Number]) -> Scalar:
    """The intersection over the union. A box is its top, left, bottom and right."""
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)]
    height, width = (first[at + 2].at_most(second[at + 2]) - first[at].at_least(second[at]) for at in (0, 1))
    shared = height.at_least(0) * width.at_least(0)
    return where((areas[0] > 0) & (areas[1] > 0), shared / (areas[0] + areas[1] - shared), 0)
