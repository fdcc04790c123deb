"""Removing constant channels changes no result."""

import math
from dataclasses import replace

import numpy as np
import pytest

from boardrun.kernels.int8.layers import Add, AveragePool, Convolution, Depthwise, MaxPool, Slide, Softmax, Window
from boardrun.kernels.int8.network import Step
from boardrun.kernels.int8.pruning import remove_constant_channels
from boardrun.kernels.int8.scaling import Rounding, Scaling
from support.int8_reference import run_steps

_SIDE = 4
_ZERO_POINT = -20
_DEAD = -(10**6)  # a bias under which a ReLU always gives the zero point
_FULL = 10**6  # and one under which it always saturates


def _window(taps):
    slide = Slide(_SIDE, _SIDE, taps, padding=taps // 2)
    return Window(1, slide, slide)


def _weighted(kind, shape, biases, **fields):
    """Returns a layer with a ReLU, whose channels have the given biases or else none."""
    random = np.random.default_rng(shape)
    weights = (random.integers(1, 20, shape) * random.choice([-1, 1], shape)).astype(np.int16)
    bias = np.array([biases.get(channel, 0) for channel in range(shape[0])])
    factors = random.uniform(0.03, 0.06, shape[0]) / math.sqrt(math.prod(shape[1:]))
    scaling = Scaling(factors, Rounding.TWICE, _ZERO_POINT, lowest=_ZERO_POINT)
    return kind(_window(shape[1]), weights, bias, _ZERO_POINT, scaling, **fields)


def _convolution(depth, channels, biases=(), taps=1):
    return _weighted(Convolution, (channels, taps, taps, depth), dict(biases))


def _depthwise(channels, biases=(), multiplier=1, taps=3):
    return _weighted(Depthwise, (channels, taps, taps, 1), dict(biases), multiplier=multiplier)


def _average_pool(channels):
    window = _window(3)
    return AveragePool(window, channels, 0, Scaling(1 / np.array(window.counts_inside()), Rounding.AWAY))


def _add(channels):
    terms = np.arange(-128, 128)
    return Add((1, _SIDE, _SIDE, channels), terms, terms, Scaling(np.array([0.5]), Rounding.EVEN))


def _chain(*layers):
    """Tensor 0 is the input, and each layer's output has the next number."""
    return [Step(layer, (number,), number + 1) for number, layer in enumerate(layers)]


def _prune(steps, kept=(), channel_step=1):
    """Checks that the last output and those in `kept` stay the same. Returns the number of each step's channels."""
    kept = {*kept, steps[-1].output}
    pruned = remove_constant_channels(steps, kept, channel_step)
    assert [(step.inputs, step.output) for step in pruned] == [(step.inputs, step.output) for step in steps]
    random = np.random.default_rng(0)
    shape = steps[0].layer.input_shape
    images = [random.integers(-128, 128, shape), random.choice([-128, 127], shape)]
    for image in [*images, np.full(shape, -128), np.full(shape, 127)]:
        before = run_steps(steps, {0: image})
        after = run_steps(pruned, {0: image})
        for key in kept:
            np.testing.assert_array_equal(after[key], before[key])
    return [step.layer.output_shape[-1] for step in pruned]


def test_constant_channels_become_biases():
    assert _prune(_chain(_convolution(3, 8, {1: _DEAD, 4: _FULL}), _convolution(8, 5))) == [6, 5]


def test_beside_padding_only_the_zero_point_is_folded():
    assert _prune(_chain(_convolution(3, 8, {1: _DEAD, 4: _FULL}), _convolution(8, 5, taps=3))) == [7, 5]


def test_a_channel_that_one_input_can_move_stays():
    first = _convolution(1, 2)
    first.weights[:] = 1
    first = replace(first, scaling=replace(first.scaling, factors=np.ones(2)))
    largest_tap = 127 - _ZERO_POINT
    first.bias[:] = -largest_tap, 1 - largest_tap
    second = _convolution(2, 3)
    second = replace(second, scaling=Scaling(np.ones(3), Rounding.TWICE))
    assert _prune(_chain(first, second)) == [1, 3]


def test_ranges_are_carried_from_layer_to_layer():
    """After a ReLU, negative weights can only give a negative sum."""
    second = _convolution(4, 4)
    second.weights[:] = np.abs(second.weights)
    second.weights[2] *= -1
    assert _prune(_chain(_convolution(3, 4), second, _convolution(4, 2))) == [4, 3, 2]


def test_constants_pass_through_depthwise_layers_and_pools():
    first = _convolution(3, 8, {0: _DEAD, 7: _DEAD})
    layers = first, _depthwise(16, multiplier=2), MaxPool(_window(3), 16), _average_pool(16), _convolution(16, 4)
    assert _prune(_chain(*layers)) == [6, 12, 12, 12, 4]


def test_a_channel_that_nothing_needs_takes_its_sources_with_it():
    second = _convolution(4, 6)
    second.weights[:5, ..., 0] = 0
    last = _convolution(6, 2)
    last.weights[..., 5] = 0
    assert _prune(_chain(_convolution(3, 4), second, _depthwise(6, {2: _FULL}), last)) == [3, 4, 4, 2]


def test_a_second_reader_keeps_what_it_needs():
    first = _convolution(3, 8, {1: _DEAD, 4: _FULL})
    steps = [*_chain(first, _convolution(8, 5)), Step(_convolution(8, 2, taps=3), (1,), 3)]
    assert _prune(steps, kept=[2]) == [7, 5, 2]


@pytest.mark.parametrize(("channel_step", "count"), [(1, 5), (4, 8), (16, 10)])
def test_spare_channels_fill_a_multiple(channel_step, count):
    first = _convolution(3, 10, dict.fromkeys(range(0, 10, 2), _FULL))
    assert _prune(_chain(first, _convolution(10, 3)), channel_step=channel_step) == [count, 3]


def test_one_channel_always_stays():
    assert _prune(_chain(_convolution(3, 2, {0: _FULL, 1: _DEAD}), _convolution(2, 3))) == [1, 3]


def test_a_bias_stays_within_32_bits():
    last = _convolution(2, 1, {0: 2**31 - 10})
    last.weights[:] = 1, -100
    last = replace(last, input_zero_point=-128, scaling=Scaling(np.array([1e-3]), Rounding.TWICE, -(2**31) // 1000))
    assert _prune(_chain(_convolution(3, 2, {0: _FULL}), last)) == [2, 1]


def test_some_tensors_keep_every_channel():
    first = _convolution(3, 8, {1: _DEAD})
    last = _convolution(8, 2)
    assert _prune(_chain(first, last), kept=[1]) == [8, 2]
    assert _prune(_chain(first, _depthwise(8), last), kept=[2]) == [8, 8, 2]
    assert _prune(_chain(_depthwise(8, {1: _DEAD}), last)) == [8, 2]
    assert _prune(_chain(first, Softmax(first.output_shape, 0.1), last)) == [8, 8, 2]
    assert _prune([*_chain(first), Step(_add(8), (1, 1), 2), Step(last, (2,), 3)]) == [8, 8, 2]
    flattening = replace(_convolution(8 * _SIDE**2, 2), window=Window.over_rows(1))
    assert _prune(_chain(first, flattening)) == [8, 2]


def test_a_reshape_that_keeps_the_channels_does_not_hinder():
    dense = replace(_convolution(8, 2), window=Window.over_rows(_SIDE**2))
    assert _prune(_chain(_convolution(3, 8, {1: _DEAD}), dense)) == [7, 2]


def _random_layer(random, depth):
    kind = random.choice(["convolution"] * 5 + ["depthwise"] * 3 + ["max", "average", "add", "reshaped"])
    if kind == "max":
        return MaxPool(_window(3), depth, *sorted(random.integers(-60, 128, 2).tolist()))
    if kind == "average":
        return _average_pool(depth)
    if kind == "add":
        return _add(depth)
    if kind == "reshaped":
        return MaxPool(Window.over_rows(_SIDE**2 * depth), 1)
    multiplier = int(random.integers(1, 3))
    channels = depth * multiplier if kind == "depthwise" else int(random.integers(1, 8))
    biases = enumerate(random.choice([0, 0, 500, 2000, -2000, _DEAD, _FULL], channels))
    taps = int(random.choice([1, 3]))
    if kind == "depthwise":
        return _depthwise(channels, biases, multiplier, taps)
    layer = _convolution(depth, channels, biases, taps)
    layer.weights[:] *= random.random((channels, 1, 1, depth)) < 0.6
    return layer


def test_random_graphs_keep_their_results():
    removed = 0
    for seed in range(150):
        random = np.random.default_rng(seed)
        channels = [3]
        steps = []
        for output in range(1, 9):
            source = max(0, output - int(random.choice([1, 1, 1, 2, 3])))
            layer = _random_layer(random, channels[source])
            steps.append(Step(layer, (source,) * (2 if isinstance(layer, Add) else 1), output))
            channels.append(math.prod(layer.output_shape) // _SIDE**2)
        counts = _prune(steps, kept=random.integers(1, 9, 2).tolist(), channel_step=int(random.choice([1, 1, 2, 4])))
        removed += sum(step.layer.output_shape[-1] for step in steps) - sum(counts)
    assert removed > 300  # so the graphs have tested something
