"""Requantizing is exact on both sides of each limit of the quick way, where a word has no bits to spare."""

import itertools

import numpy as np
import pytest

from boardrun.kernels.int8.layers import Convolution, Depthwise, Window
from boardrun.kernels.int8.scaling import Rounding, Scaling
from kernels.cores import BIG_CORES
from kernels.harness import Case, run_layers
from support.int8_reference import run_layer

_EVERY_BYTE = np.arange(-128, 128).astype(np.int8)


def limit_case(kind, rounding, shift, largest_sum, zero_point):
    """Each channel's 256 sums lie around a step of the output, as near to the largest sum as that shift allows."""
    sign = -1 if zero_point > 0 else 1  # on the other side, every output would be clamped
    middle = min(largest_sum - 128, 200 << shift)
    last_step = np.floor(middle * 2.0**-shift - 0.5) + 0.5
    # The first channel has a step at that very sum. The others have the least multiplier and a round one.
    factors = np.array([last_step / middle, 0.5 * 2.0**-shift, 0.75 * 2.0**-shift])
    steps = np.maximum(np.floor(middle * factors - 0.499), 0) + 0.5
    bias = sign * np.minimum(np.rint(steps / factors), middle).astype(np.int64)
    weights = np.full((len(bias), 1, 1, 1), -sign, np.int16)
    layer = kind(Window.over_rows(256), weights, bias, 0, Scaling(factors, rounding, zero_point))
    image = np.repeat(_EVERY_BYTE, layer.input_shape[3]).reshape(layer.input_shape)
    return Case(f"{kind.__name__}, {rounding.value}, {shift=} {largest_sum=} {zero_point=}", layer, (image,))


def near_tie_case(rounding, most_sum):
    """Each channel has a sum whose product is within a few of a double's last bits of a half."""
    random = np.random.default_rng(most_sum)
    channels = 200
    bias = random.integers(1, most_sum, channels) * random.choice([-1, 1], channels)
    halves = np.floor(2 ** random.uniform(-1, 6.9, channels)) + 0.5
    factors = halves / np.abs(bias) * (1 + random.integers(-2, 3, channels) * 2.0**-52)
    weights = np.ones((channels, 1, 1, 1), np.int16)
    layer = Convolution(Window.over_rows(3), weights, bias, 0, Scaling(factors, rounding))
    return Case(f"{rounding.value}, sums up to {most_sum}", layer, (np.array([-1, 0, 1], np.int8),))


def check(core, cases):
    for case, outcome in zip(cases, run_layers(core, cases), strict=True):
        np.testing.assert_array_equal(outcome.output, run_layer(case.layer, *case.inputs), case.label)


@pytest.mark.parametrize(
    "core", ["cortex-m0", "rv64", *(pytest.param(core, marks=pytest.mark.long) for core in BIG_CORES)]
)
def test_products_that_are_nearly_ties(core):
    choices = itertools.product((Rounding.AWAY, Rounding.EVEN), (100, 2**20, 2**31 - 200))
    check(core, [near_tie_case(*choice) for choice in choices])


@pytest.mark.long
@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4", "cortex-m55", "rv32imc", "rv32-zve32f-512", *BIG_CORES])
@pytest.mark.parametrize("kind", [Convolution, Depthwise])
def test_sums_and_shifts_at_their_limits(core, kind):
    limits = [(shift, 2**29 - 2) for shift in (1, 21, 22, 29)] + [(22, 2**29 - 1), (0, 2**29), (30, 2**31 - 1)]
    choices = itertools.product(Rounding, limits, (-128, 127))
    check(core, [limit_case(kind, rounding, *limit, zero_point) for rounding, limit, zero_point in choices])
