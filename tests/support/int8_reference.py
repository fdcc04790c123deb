"""A plain interpreter of quantized layers, in NumPy. It shares no arithmetic with the kernels but `Scaling`."""

import math

import numpy as np

from boardrun.kernels.int8.layers import (
    Add,
    AveragePool,
    Convolution,
    Depthwise,
    Lookup,
    MaxPool,
    Multiply,
    Softmax,
    input_shapes,
)

ALMOST_ONE = 2**31 - 1  # with 31 bits of fraction


def run_layer(layer, *inputs):
    """Returns the layer's output, as int8. Each input need only have as many elements as the layer's shape for it."""
    values = [
        np.asarray(each, np.int64).reshape(shape) for each, shape in zip(inputs, input_shapes(layer), strict=True)
    ]
    output = _INTERPRETERS[type(layer)](layer, *values)
    assert output.shape == layer.output_shape
    assert np.array_equal(output, output.astype(np.int8))
    return output.astype(np.int8)


def run_steps(steps, inputs):
    """Returns every tensor by its key, given those that no step produces."""
    tensors = dict(inputs)
    for step in steps:
        tensors[step.output] = run_layer(step.layer, *(tensors[key] for key in step.inputs))
    return tensors


def _taps(window, image, outside):
    """Yields each tap's row and column in the window, and what it reads at every position."""
    for row in range(window.down.taps):
        rows = _read_along(image, 1, window.down, row, outside)
        for column in range(window.across.taps):
            yield row, column, _read_along(rows, 2, window.across, column, outside)


def _read_along(image, axis, slide, tap, outside):
    places = np.arange(slide.positions) * slide.stride + tap * slide.dilation - slide.padding
    read = image.take(places, axis, mode="clip")
    np.moveaxis(read, axis, 0)[(places < 0) | (places >= slide.length)] = outside
    return read


def weighted_sums(layer, image):
    """Returns what a convolution or a depthwise layer gives to its scaling."""
    sums = np.zeros(layer.output_shape, np.int64) + layer.bias
    for row, column, read in _taps(layer.window, image.astype(np.int64) - layer.input_zero_point, 0):
        weights = layer.weights[:, row, column].astype(np.int64)
        if isinstance(layer, Depthwise):
            sums += read.repeat(layer.multiplier, axis=3) * weights[:, 0]
        else:
            sums += read @ weights.T
    return sums


def _weighted(layer, image):
    return layer.scaling.apply(weighted_sums(layer, image))


def _add(layer, first, second):
    sums = layer.first[first + 128] + layer.second[second + 128]
    return layer.scaling.apply(sums[..., None])[..., 0]


def _multiply(layer, first, second):
    products = (first - layer.zero_points[0]) * (second - layer.zero_points[1])
    return layer.scaling.apply(products[..., None])[..., 0]


def _lookup(layer, values):
    return layer.entries[values + 128]


def _max_pool(layer, image):
    largest = np.max([read for _, _, read in _taps(layer.window, image, -128)], axis=0)
    return np.clip(largest, layer.lowest, layer.highest)


def _average_pool(layer, image):
    sums = sum(read for _, _, read in _taps(layer.window, image - layer.input_zero_point, 0))
    counts = sum(read for _, _, read in _taps(layer.window, np.ones_like(image), 0))
    factor_numbers = np.searchsorted(layer.window.counts_inside(), counts)
    return layer.scaling.of_channels(factor_numbers).apply(sums)


def _softmax(layer, logits):
    """Follows LiteRT's reference kernel. Differences have 26 bits of fraction, powers 31, and their sum 19."""
    fraction, shift = math.frexp(min(layer.input_scale * 2**26, ALMOST_ONE))
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier //= 2
        shift += 1
    differences = logits - logits.max(axis=-1, keepdims=True)
    counts = -differences <= (31 << 26) >> shift
    scaled = _product(np.where(counts, differences, 0) << shift, multiplier)
    powers = np.where(counts, _exponential(scaled), 0)

    total = _rounding_shift(powers, 12).sum(axis=-1, keepdims=True)
    bits = np.frexp(total)[1].astype(np.int64)
    reciprocal = _one_over_one_plus((total << (32 - bits)) - 2**31)
    bits_over_one = bits - 20
    return np.minimum(_rounding_shift(_product(reciprocal, powers), bits_over_one + 23) - 128, 127)


def _product(first, second):
    """Returns the rounded product of two numbers, of which one has 31 bits of fraction."""
    return (first * second + 2**30) >> 31


def _rounding_shift(values, bits):
    return np.sign(values) * ((np.abs(values) + (1 << (bits - 1))) >> bits)


def _fixed(number, bits=31):
    return round(number * 2**bits)


def _exponential(values):
    """Takes numbers of at most 0: a series around -1/8 for the last quarter, and a factor for each bit of the rest."""
    quarter = 2**24
    last_quarter = values % quarter - quarter
    x = (last_quarter << 5) + _fixed(1 / 8)
    square = _product(x, x)
    cube_and_up = _product(square, x) + _rounding_shift(_product(square, square), 2)
    square_and_up = _rounding_shift(square + _product(cube_and_up, _fixed(1 / 3)), 1)
    middle = _fixed(math.exp(-1 / 8))
    result = middle + _product(middle, x + square_and_up)

    rest = last_quarter - values
    for bit in range(7):
        result = np.where(rest & (quarter << bit), _product(result, _fixed(math.exp(-(2**bit) / 4))), result)
    return np.where(values == 0, ALMOST_ONE, result)


def _one_over_one_plus(values):
    """Takes three steps of Newton's division, in numbers with 29 bits of fraction."""
    half_denominator = (values + ALMOST_ONE + 1) >> 1
    estimate = _fixed(48 / 17, 29) + _product(half_denominator, _fixed(-32 / 17, 29))
    for _ in range(3):
        error = _fixed(1, 29) - _product(half_denominator, estimate)
        estimate = estimate + 4 * _product(estimate, error)
    return np.minimum(2 * estimate, ALMOST_ONE)


_INTERPRETERS = {
    Convolution: _weighted,
    Depthwise: _weighted,
    Add: _add,
    Multiply: _multiply,
    Lookup: _lookup,
    MaxPool: _max_pool,
    AveragePool: _average_pool,
    Softmax: _softmax,
}
