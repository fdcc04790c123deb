"""An addition. Vectors cannot look words up in its two tables, so it takes another way to the same bytes."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from boardrun.kernels.int8.backends import scalar
from boardrun.kernels.int8.backends.simd import Simd
from boardrun.kernels.int8.layers import Add
from boardrun.kernels.int8.packing import as_words
from boardrun.kernels.int8.plans import add
from boardrun.kernels.int8.plans.plan import Plan, split_channels
from boardrun.kernels.int8.scaling import HIGHEST, LOWEST
from boardrun.tensors.arrays import Array

_BYTES = np.arange(LOWEST, HIGHEST + 1)
_LEAST_SHIFT = 16  # after which any word fits in a halfword
_MOST_CORRECTIONS = 4  # each takes four instructions for a vector
_NUDGES = (0, 1, -1)


@dataclass(frozen=True)
class Line:
    """Stands for clamp((a * first + b * second + bias) >> shift), which holds the zero point."""

    first: int
    second: int
    bias: int
    shift: int
    corrections: list[tuple[int, int, int]]  # the pairs (a, b) that it gets wrong, each with what its output lacks


def plan_add(layer: Add, backend: Simd, most_workgroups: int) -> Plan:
    outputs = layer.scaling.apply(np.add.outer(layer.first, layer.second)[..., np.newaxis])[..., 0]
    runs = split_channels(math.prod(layer.shape), backend.add_tile())
    workgroups = min(most_workgroups, runs[0].count)
    if line := fit_line(layer, outputs):
        return Plan("linear_add", {"runs": runs, "line": line}, as_words([]), 0, workgroups=workgroups)
    return add.plan_add(layer, scalar.PORTABLE, most_workgroups)


def fit_line(layer: Add, outputs: Array) -> Line | None:
    """Returns a line that gives these outputs for all 65,536 pairs of inputs, or None if it finds none."""
    factor = float(layer.scaling.factors[0])
    (first, first_start), (second, second_start) = (
        np.polyfit(_BYTES, terms * factor, 1) for terms in (layer.first, layer.second)
    )
    start = first_start + second_start + layer.scaling.zero_point + 1 / 2
    largest = 128 * (abs(first) + abs(second)) + abs(start) + 1
    shift = 31 - math.frexp(largest)[1]
    if shift < _LEAST_SHIFT:
        return None

    # Only a pair that is near a step of the output can tell one good line from another.
    exact = np.add.outer(_BYTES * first, _BYTES * second) + start
    near = np.nonzero(np.abs(exact - np.rint(exact)) * 2**shift < 1024)

    def errors(slopes: tuple[int, int], bias: int, pairs: tuple[Array, ...]) -> Array:
        steps = (_BYTES[pairs[0]] * slopes[0] + _BYTES[pairs[1]] * slopes[1] + bias) >> shift
        return np.asarray(outputs[pairs] - np.clip(steps, layer.scaling.lowest, layer.scaling.highest))

    slopes = [(round(first * 2**shift) + a, round(second * 2**shift) + b) for a in _NUDGES for b in _NUDGES]
    biases = [round(start * 2**shift) + nudge for nudge in range(-64, 65, 8)]
    best = min(itertools.product(slopes, biases), key=lambda choice: np.count_nonzero(errors(*choice, near)))

    lacking = errors(*best, tuple(np.indices(outputs.shape)))
    if np.count_nonzero(lacking) > _MOST_CORRECTIONS:
        return None
    corrections = [(int(_BYTES[a]), int(_BYTES[b]), int(lacking[a, b])) for a, b in np.argwhere(lacking)]
    return Line(*best[0], best[1], shift, corrections)
