"""Woven pixels can be told apart up to the bound on their sums, and are not woven past it."""

import itertools

import numpy as np
import pytest

from boardrun.kernels.int8.backends.table import backend_for
from boardrun.kernels.int8.layers import Convolution, Window
from boardrun.kernels.int8.plans.convolution import plan_convolution
from boardrun.kernels.int8.scaling import Rounding, Scaling
from boardrun.kernels.int8.weaving import FOUR_PIXELS, THREE_PIXELS
from kernels.cores import CORES
from kernels.harness import Case, run_layers
from support.int8_reference import run_layer

# Each pixel is all -128 or all 127, in every order that four neighbours can have.
PIXELS = np.array(list(itertools.product([-128, 127], repeat=4)) * 3, np.int8).reshape(-1, 1)
CHANNELS = 40  # enough for weaving to pay


def extreme_case(total):
    """Every other channel's weights add up to that total, and those of the rest to its negative."""
    row = np.array([127] * (total // 127) + [total % 127], np.int16)
    weights = np.stack([row, -row] * (CHANNELS // 2)).reshape(CHANNELS, 1, 1, -1)
    scaling = Scaling(np.full(CHANNELS, 0.9 / total), Rounding.TWICE)
    layer = Convolution(Window.over_rows(len(PIXELS)), weights, np.zeros(CHANNELS, np.int64), 0, scaling)
    return Case(f"weights that add up to {total}", layer, (np.repeat(PIXELS, len(row), axis=1),))


@pytest.mark.parametrize(
    ("core", "weave", "total"),
    [("rv32imc", THREE_PIXELS, 2**13), ("rv32imc", FOUR_PIXELS, 2**16), ("cortex-m4", FOUR_PIXELS, 2**16)],
)
def test_sums_at_the_bound(core, weave, total):
    cases = [extreme_case(total - 1), extreme_case(total)]
    backend = backend_for(CORES[core].target)
    below, above = (plan_convolution(case.layer, backend, 1).values["tile"] for case in cases)
    assert below.weave == weave
    assert above.weave != weave
    for case, outcome in zip(cases, run_layers(core, cases), strict=True):
        np.testing.assert_array_equal(outcome.output, run_layer(case.layer, *case.inputs))
