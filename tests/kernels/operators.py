"""Draws TFLite models of one quantized operator. Whatever a caller leaves open is drawn too.

Scales and biases suit the sums, so that few outputs saturate. Nothing overflows 32 bits in LiteRT.
"""

import math
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding

from support.tflite_models import Writer

_CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 40, 64, 67)
_REAL_BOUNDS = {"NONE": (-math.inf, math.inf), "RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_WEIGHTS = ("any", "any", "symmetric", "bell", "bell", "extreme", "lowest", "low", "highest", "sparse")
_FACTORS = ("fitting", "fitting", "fitting", "fitting", "spanning", "ties", "small", "tiny", "large")


@dataclass(frozen=True)
class Drawn:
    content: bytes
    calls: list[tuple[np.ndarray, ...]]  # the inputs of each, as the model takes them
    details: str


class Drawing:
    """Writes one model. Its numbers are those of int8, and become 128 higher where they are stored as uint8."""

    def __init__(self, random, **chosen):
        self.random = random
        self.writer = Writer()
        self._chosen = chosen
        self._details = {}
        self.dtype = self.pick("dtype", ("int8", "int8", "int8", "uint8"))
        self._offset = 128 if self.dtype == "uint8" else 0

    def pick(self, name, options):
        """Returns the caller's choice, or else one of the options."""
        drawn = options[self.random.integers(len(options))]
        self._details[name] = self._chosen.get(name, drawn)
        return self._details[name]

    def pick_pair(self, name, options):
        """Returns a number for each axis of an image. Most pairs are square."""
        first, second = self.random.choice(options, 2).tolist()
        return self.pick(name, [(first, first), (first, second)])

    def zero_point(self, name):
        return self.pick(name, (-128, -128, 127, 0, *self.random.integers(-128, 128, 3).tolist()))

    def activation(self):
        return self.pick("activation", ("NONE", "NONE", *_REAL_BOUNDS))

    def output_zero_point(self, activation):
        """Is never so high that the activation leaves hardly any outputs."""
        highest = 127 if _REAL_BOUNDS[activation][0] < 0 else 30
        return self.pick("output_zero_point", (-128, highest, 0, *self.random.integers(-128, highest, 3).tolist()))

    def output_scale(self, activation):
        """Is such that both of the activation's bounds mostly lie among the outputs."""
        return min(_REAL_BOUNDS[activation][1], 6) / self.random.uniform(60, 200)

    def tensor(self, name, shape, scale, zero_point, values=None, axis=0):
        data = None if values is None else values + self._offset
        return self.writer.tensor(name, shape, self.dtype, scale, zero_point + self._offset, data=data, axis=axis)

    def any_values(self, shape):
        return self.random.integers(-128, 128, shape)

    def extreme_values(self, shape):
        """Returns long runs of the lowest and of the highest value, so that some windows see only one of them."""
        size = math.prod(shape)
        is_high = np.arange(size) * self.random.integers(1, 4) // size % 2 == self.random.integers(2)
        return np.where(is_high, 127, -128).reshape(shape)

    def finish(self, inputs, output, calls):
        assert set(self._chosen) <= set(self._details), "a choice is misspelt"
        stored = [tuple((values + self._offset).astype(self.dtype) for values in call) for call in calls]
        details = " ".join(f"{name}={value}" for name, value in self._details.items())
        return Drawn(self.writer.end_graph(inputs, [output]).content(), stored, details)


@dataclass(frozen=True)
class _Geometry:
    batch: int
    image: tuple[int, int]
    taps: tuple[int, int]
    dilations: tuple[int, int]
    positions: tuple[int, int]
    options: dict

    @property
    def dilated_options(self):
        return self.options | {"dilationHFactor": self.dilations[0], "dilationWFactor": self.dilations[1]}

    def input_shape(self, channels):
        return [self.batch, *self.image, channels]

    def output_shape(self, channels):
        return [self.batch, *self.positions, channels]


def _geometry(drawing, dilations=(1, 1, 1, 1, 2, 3)):
    batch = drawing.pick("batch", (1, 1, 1, 2, 3))
    image = drawing.pick_pair("image", range(1, 14))
    taps = drawing.pick_pair("taps", (1, 1, 2, 3, 3, 3, 4, 5, 7))
    strides = drawing.pick_pair("strides", (1, 1, 1, 2, 2, 3))
    dilations = drawing.pick_pair("dilations", dilations)
    spans = (np.array(taps) - 1) * dilations + 1
    padding = drawing.pick("padding", ("SAME", "VALID") if all(spans <= image) else ("SAME",))
    last_starts = np.array(image) - (1 if padding == "SAME" else spans)
    positions = (last_starts // strides + 1).tolist()
    options = {"padding": getattr(Padding, padding), "strideH": strides[0], "strideW": strides[1]}
    return _Geometry(batch, image, taps, dilations, positions, options)


def convolution(drawing):
    geometry = _geometry(drawing)
    depth = drawing.pick("depth", _CHANNELS[:-3])
    channels = drawing.pick("channels", _CHANNELS)
    shapes = geometry.input_shape(depth), [channels, *geometry.taps, depth], geometry.output_shape(channels)
    return _weighted(drawing, "CONV_2D", "Conv2D", *shapes, **geometry.dilated_options)


def depthwise(drawing):
    geometry = _geometry(drawing)
    depth = drawing.pick("depth", _CHANNELS)
    multiplier = drawing.pick("multiplier", (1, 1, 1, 1, 2, 3, 4, 8))
    channels = depth * multiplier
    shapes = geometry.input_shape(depth), [1, *geometry.taps, channels], geometry.output_shape(channels)
    options = geometry.dilated_options | {"depthMultiplier": multiplier}
    return _weighted(drawing, "DEPTHWISE_CONV_2D", "DepthwiseConv2D", *shapes, channel_axis=3, **options)


def dense(drawing):
    rows = drawing.pick("rows", (1, 1, 1, 2, 3, 4, 5, 9))
    depth = drawing.pick("depth", (*_CHANNELS, 128, 250, 641))
    channels = drawing.pick("channels", (*_CHANNELS, 130))
    return _weighted(drawing, "FULLY_CONNECTED", "FullyConnected", [rows, depth], [channels, depth], [rows, channels])


def _weighted(drawing, name, options_name, input_shape, weights_shape, output_shape, channel_axis=0, **options):
    is_signed = drawing.dtype == "int8"
    is_per_channel = drawing.pick("per_channel", (True, True, False) if is_signed else (False,))
    style = drawing.pick("factors", _FACTORS)
    input_zero_point = drawing.zero_point("input_zero_point")
    activation = drawing.activation()
    output_zero_point = drawing.output_zero_point(activation)
    weights_zero_point = 0 if is_signed else drawing.zero_point("weights_zero_point")
    # LiteRT's older convolutions must have a bias.
    has_bias = drawing.pick("bias", (True, True, True, False) if is_signed else (True,))

    input_scale = 2.0**-4 if style == "ties" else 2 ** drawing.random.uniform(-7, -3)
    output_scale = 2.0**-5 if style == "ties" else drawing.output_scale(activation)
    steps = np.clip(
        np.array(_REAL_BOUNDS[activation]) / output_scale, -128 - output_zero_point, 127 - output_zero_point
    )

    weights = _weights(drawing, weights_shape)
    usual = drawing.any_values(input_shape)
    if style == "large":  # only the smallest sums do not saturate
        weights = np.clip(weights_zero_point + _few_ones(drawing.random, weights_shape, channel_axis), -128, 127)
        usual = np.clip(input_zero_point + drawing.random.integers(-9, 10, input_shape), -128, 127)
    by_channel = np.moveaxis(weights - weights_zero_point, channel_axis, 0).reshape(output_shape[-1], -1)
    centred = usual - input_zero_point
    factors = _factors(drawing.random, style, by_channel, centred, steps, len(by_channel) if is_per_channel else 1)
    bias = _bias(drawing, factors, by_channel, centred, steps)

    scales = factors * output_scale / input_scale
    source = drawing.tensor("input", input_shape, input_scale, input_zero_point)
    inputs = [source, drawing.tensor("weights", weights_shape, scales, weights_zero_point, weights, channel_axis)]
    if has_bias or name == "CONV_2D":  # LiteRT's takes none without
        inputs.append(drawing.writer.tensor("bias", [len(bias)], "int32", scales * input_scale, data=bias * has_bias))
    output = drawing.tensor("output", output_shape, output_scale, output_zero_point)
    drawing.writer.operator(name, inputs, [output], options_name, **_fused(activation), **options)
    extreme = drawing.extreme_values(input_shape)
    return drawing.finish([source], output, [(usual,), (extreme,), (-1 - extreme,)])


def _weights(drawing, shape):
    random = drawing.random
    styles = {
        "any": drawing.any_values(shape),
        "symmetric": random.integers(-127, 128, shape),
        "bell": np.clip(random.normal(0, 35, shape), -127, 127).astype(int),
        "extreme": random.choice([-128, -127, 127], shape),
        "lowest": np.full(shape, -128),
        "low": np.full(shape, -127),
        "highest": np.full(shape, 127),
        "sparse": drawing.any_values(shape) * (random.random(shape) < 0.1),
    }
    return styles[drawing.pick("weights", _WEIGHTS)]


def _few_ones(random, shape, channel_axis):
    share = 4 * shape[channel_axis] / math.prod(shape)
    return random.choice([-1, 1], shape) * (random.random(shape) < share)


def _factors(random, style, weights, inputs, steps, count):
    """Takes each channel's weights, some inputs, and the lowest and highest output, all less their zero points."""
    spread = max(np.sqrt(np.square(weights).sum(axis=1).mean()) * inputs.std(), 20)
    fitting = np.log2((steps[1] - steps[0]) / 6 / spread)
    widest = 255 * np.abs(weights).sum(axis=1)
    exponents = {
        "fitting": fitting + random.uniform(-1.5, 1, count),
        # Not even the extreme inputs saturate with these.
        "spanning": np.log2((steps[1] - steps[0]) / max(widest.max(), 255)) - random.uniform(0.5, 1, count),
        # A product is a half more often where the shift is short.
        "ties": np.minimum(np.round(fitting) + random.integers(0, 2, count), -1),
        "small": random.uniform(-27, -22, count),
        "tiny": random.uniform(-36, -20, count),
        "large": random.choice([-1, 0, 1, *random.uniform(-1.5, 3.5, 9)], count),
    }
    return 2.0 ** exponents[style]


def _bias(drawing, factors, weights, inputs, steps):
    """Puts the usual sum at the edge between two outputs. With a small factor, no input could move it elsewhere."""
    room = 2**31 - 1 - 255 * np.abs(weights).sum(axis=1)
    room = np.minimum(room, 2 ** drawing.pick("bias_bits", (28, 31)))
    most_steps = np.maximum(np.floor(room * factors) - 1, 0)
    wanted = np.floor(drawing.random.triangular(steps[0], steps.mean(), steps[1], len(weights)))
    edges = (np.clip(wanted, -most_steps, most_steps) + 0.5) / factors
    return np.clip(edges - weights.sum(axis=1) * inputs.mean(), -room, room).astype(np.int64)


def addition(drawing):
    name = drawing.pick("operator", ("ADD", "ADD", "SUB"))
    shape = drawing.pick(
        "shape", [[size] for size in _CHANNELS] + [[1, 5, 7, 3], [2, 9, 9, 8], [1, 16, 16, 16], [1031]]
    )
    activation = drawing.activation()
    base = drawing.output_scale(activation) / 2
    scales = {
        "near": base * np.array([*2 ** drawing.random.uniform(-1, 0.5, 2), 2]),
        "same": [base] * 3,
        "ties": 2.0 ** np.array([-5, -6, -4]),
        "far": base * np.array([*drawing.random.permutation([1, 2 ** drawing.random.uniform(-14, -4)]), 0.9]),
        "magnified": base * np.array([1, 0.93, 2 ** drawing.random.uniform(-10, -2)]),
    }[drawing.pick("scales", ("near", "near", "near", "same", "ties", "far", "magnified"))]
    first = drawing.tensor("first", shape, scales[0], drawing.zero_point("first_zero_point"))
    second = drawing.tensor("second", shape, scales[1], drawing.zero_point("second_zero_point"))
    output = drawing.tensor("output", shape, scales[2], drawing.output_zero_point(activation))
    drawing.writer.operator(name, [first, second], [output], name.title(), **_fused(activation))
    calls = [(values(shape), values(shape)) for values in (drawing.any_values, drawing.extreme_values)]
    return drawing.finish([first, second], output, calls)


def multiplication(drawing):
    shape = drawing.pick("shape", [[1, 5, 7, size] for size in _CHANNELS[1:]] + [[3, 4, 2, 40], [2, 9, 131]])
    broadcasts = [shape, [shape[0], *[1] * (len(shape) - 2), shape[-1]], shape[-1:]]
    shapes = [shape, broadcasts[drawing.pick("broadcast", range(3))]][:: drawing.pick("order", (1, -1))]
    activation = drawing.activation()
    output_scale = drawing.output_scale(activation)
    scales = {
        "fitting": (output_scale * drawing.random.uniform(0.5, 2), 1 / 256, output_scale),
        "ties": (2**-4, 2**-7, 2**-4),
        "large": (output_scale, drawing.random.uniform(0.4, 3), output_scale),
    }[drawing.pick("scales", ("fitting", "fitting", "ties", "large"))]
    first = drawing.tensor("first", shapes[0], scales[0], drawing.zero_point("first_zero_point"))
    second = drawing.tensor("second", shapes[1], scales[1], drawing.zero_point("second_zero_point"))
    output = drawing.tensor("output", shape, scales[2], drawing.output_zero_point(activation))
    drawing.writer.operator("MUL", [first, second], [output], "Mul", **_fused(activation))
    calls = [tuple(map(values, shapes)) for values in (drawing.any_values, drawing.extreme_values)]
    return drawing.finish([first, second], output, calls)


def function(drawing):
    name = drawing.pick("operator", ("HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "TANH"))
    shape = drawing.pick("shape", [[7], [1, 5, 7, 3], [2, 9, 9, 8], [1031]])
    scale = drawing.random.uniform(0.01, 0.1)
    any_quantization = scale * drawing.random.uniform(0.5, 1), drawing.output_zero_point("RELU")
    quantization = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}.get(name, any_quantization)
    source = drawing.tensor("input", shape, scale, drawing.pick("input_zero_point", range(-60, 60)))
    output = drawing.tensor("output", shape, *quantization)
    options = {"options": "LeakyRelu", "alpha": 0.2} if name == "LEAKY_RELU" else {}
    drawing.writer.operator(name, [source], [output], **options)
    return drawing.finish([source], output, [(drawing.any_values(shape),)])


def max_pool(drawing):
    return _pool(drawing, "MAX_POOL_2D")


def average_pool(drawing):
    return _pool(drawing, "AVERAGE_POOL_2D")


def _pool(drawing, name):
    geometry = _geometry(drawing, dilations=(1,))
    channels = drawing.pick("channels", _CHANNELS)
    activation = drawing.activation()
    quantization = drawing.output_scale(activation), drawing.output_zero_point(activation)
    output = drawing.tensor("output", geometry.output_shape(channels), *quantization)
    options = geometry.options | {"filterHeight": geometry.taps[0], "filterWidth": geometry.taps[1]}
    options |= _fused(activation)
    return _of_one_input(drawing, name, geometry.input_shape(channels), quantization, output, [], "Pool2D", **options)


def mean(drawing):
    batch = drawing.pick("batch", (1, 1, 2))
    image = drawing.pick_pair("image", range(1, 14))
    channels = drawing.pick("channels", _CHANNELS)
    scale = 2 ** drawing.random.uniform(-7, -3)
    ratio = drawing.pick("ratio", (1, 0.5, *np.round(2 ** drawing.random.uniform(-3, 1, 3), 3).tolist()))
    zero_point = drawing.zero_point("input_zero_point")
    centring = int(np.clip(zero_point / ratio + drawing.random.integers(-40, 40), -128, 127))
    output = drawing.tensor("output", [batch, channels], scale * ratio, centring)
    axes = drawing.writer.tensor("axes", [2], "int32", data=[1, 2])
    quantization = scale, zero_point
    return _of_one_input(drawing, "MEAN", [batch, *image, channels], quantization, output, [axes], "Reducer")


def softmax(drawing):
    # LiteRT aborts where a row's exponentials add up to 512 or more.
    shape = [drawing.pick("rows", (1, 1, 2, 7, 40)), drawing.pick("depth", (*_CHANNELS, 10, 100, 511))]
    quantization = 2 ** drawing.pick("log_scale", [*drawing.random.uniform(-10, 0, 6).round(2).tolist(), -4, 6]), 5
    beta = drawing.pick("beta", (1.0, 1.0, 0.3, 2.5))
    output = drawing.tensor("output", shape, 1 / 256, -128)
    return _of_one_input(drawing, "SOFTMAX", shape, quantization, output, [], "Softmax", beta=beta)


def _fused(activation):
    return {"fusedActivationFunction": getattr(ActivationFunctionType, activation)}


def _of_one_input(drawing, name, shape, quantization, output, constants, options_name, **options):
    source = drawing.tensor("input", shape, *quantization)
    drawing.writer.operator(name, [source, *constants], [output], options_name, **options)
    return drawing.finish([source], output, [(drawing.any_values(shape),), (drawing.extreme_values(shape),)])
