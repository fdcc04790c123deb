"""Int8 networks whose shapes are not MLPerf Tiny's. Their weights are seeded, and have not been trained.

Each is quantized as a converter would do it. It is first written in floats, and LiteRT runs that on seeded inputs.
The range of each tensor then gives its scale, and weights get a scale for each output channel.
"""

import math
from dataclasses import dataclass

import harness  # noqa: F401, since it puts the tests' support on the path
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding

from support.tflite_models import Writer

_CALIBRATION_CALLS = 8


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]
    scale: float = 1.0
    zero_point: int = 0


class Network:
    """Each public method adds one layer, and returns its output. With no `ranges`, it writes floats."""

    def __init__(self, ranges=None):
        self.writer = Writer()
        self.macs = 0
        self.activations = []  # in the order of `ranges`
        self._ranges = ranges
        self._random = np.random.default_rng(0)

    def input(self, *shape):
        return self._activation("input", (1, *shape))

    def convolution(self, image, channels, taps, activation="RELU", **window):
        positions, options = _window(image, taps, **window)
        weights = self._weights((channels, *taps, image.shape[-1]), channel_axis=0)
        shape = (1, *positions, channels)
        return self._weighted("CONV_2D", "Conv2D", image, weights, 0, shape, activation, options)

    def depthwise(self, image, taps, activation="RELU", multiplier=1, **window):
        positions, options = _window(image, taps, **window)
        options["depthMultiplier"] = multiplier
        channels = image.shape[-1] * multiplier
        weights = self._weights((1, *taps, channels), channel_axis=3)
        shape = (1, *positions, channels)
        return self._weighted("DEPTHWISE_CONV_2D", "DepthwiseConv2D", image, weights, 3, shape, activation, options)

    def dense(self, features, channels, activation="RELU"):
        weights = self._weights((channels, features.shape[-1]), channel_axis=0)
        return self._weighted("FULLY_CONNECTED", "FullyConnected", features, weights, 0, (1, channels), activation, {})

    def pool(self, operator, image, taps):
        positions, _ = _window(image, taps, strides=taps, padding="VALID")
        output = self._activation(operator, (1, *positions, image.shape[-1]), (image.scale, image.zero_point))
        options = {"filterHeight": taps[0], "filterWidth": taps[1], "strideH": taps[0], "strideW": taps[1]}
        self.writer.operator(operator, [image.index], [output.index], "Pool2D", padding=Padding.VALID, **options)
        return output

    def add(self, first, second):
        output = self._activation("ADD", first.shape)
        self.writer.operator("ADD", [first.index, second.index], [output.index], "Add")
        return output

    def mean(self, image):
        axes = self.writer.tensor("axes", [2], "int32", data=[1, 2])
        output = self._activation("MEAN", (1, image.shape[-1]))
        self.writer.operator("MEAN", [image.index, axes], [output.index], "Reducer")
        return output

    def flatten(self, image):
        output = self._activation("RESHAPE", (1, math.prod(image.shape)), (image.scale, image.zero_point))
        shape = self.writer.tensor("shape", [2], "int32", data=output.shape)
        self.writer.operator("RESHAPE", [image.index, shape], [output.index])
        return output

    def softmax(self, logits):
        output = self._activation("SOFTMAX", logits.shape, (1 / 256, -128))
        self.writer.operator("SOFTMAX", [logits.index], [output.index], "Softmax", beta=1.0)
        return output

    def _activation(self, kind, shape, quantization=None):
        number = len(self.activations)
        name = f"{number}_{kind.lower()}"
        if self._ranges is None:
            tensor = Tensor(self.writer.tensor(name, shape), shape)
        else:
            scale, zero_point = quantization or _quantization(*self._ranges[number])
            tensor = Tensor(self.writer.tensor(name, shape, "int8", scale, zero_point), shape, scale, zero_point)
        self.activations.append(tensor)
        return tensor

    def _weights(self, shape, channel_axis):
        """Returns He's initial weights, with a gain for each channel such as a folded batch norm leaves."""
        channels = shape[channel_axis]
        gains = self._random.lognormal(0, 0.3, channels)
        weights = self._random.normal(0, math.sqrt(2 * channels / math.prod(shape)), shape)
        return weights * np.expand_dims(gains, _other_axes(weights, channel_axis))

    def _weighted(self, operator, options_name, source, weights, channel_axis, shape, activation, options):
        bias = self._random.normal(0, 0.1, shape[-1])
        if self._ranges is None:
            stored_weights = self.writer.tensor("weights", weights.shape, data=weights)
            stored_bias = self.writer.tensor("bias", bias.shape, data=bias)
        else:
            scales = np.abs(weights).max(_other_axes(weights, channel_axis), keepdims=True) / 127
            steps = np.round(weights / scales)
            stored_weights = self.writer.tensor(
                "weights", weights.shape, "int8", scales.ravel(), data=steps, axis=channel_axis
            )
            bias_scales = scales.ravel() * source.scale
            stored_bias = self.writer.tensor(
                "bias", bias.shape, "int32", bias_scales, data=np.round(bias / bias_scales)
            )
        output = self._activation(operator, shape)
        inputs = [source.index, stored_weights, stored_bias]
        fused = getattr(ActivationFunctionType, activation)
        self.writer.operator(operator, inputs, [output.index], options_name, fusedActivationFunction=fused, **options)
        self.macs += math.prod(shape[:-1]) * weights.size
        return output


def _other_axes(array, axis):
    return tuple(other for other in range(array.ndim) if other != axis)


def _window(image, taps, strides=(1, 1), dilations=(1, 1), padding="SAME"):
    """Returns the output's height and width, and the operator's options."""
    spans = (np.array(taps) - 1) * dilations + 1
    last_starts = np.array(image.shape[1:3]) - (1 if padding == "SAME" else spans)
    options = {"padding": getattr(Padding, padding), "strideH": strides[0], "strideW": strides[1]}
    options |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
    return (last_starts // strides + 1).tolist(), options


def _quantization(lowest, highest):
    scale = (highest - lowest) / 255
    return scale, round(-128 - lowest / scale)


def lenet(net):
    """Has few channels, 5x5 windows with no padding, max pools and three dense layers."""
    x = net.input(32, 32, 1)
    for channels in (6, 16):
        x = net.convolution(x, channels, (5, 5), padding="VALID")
        x = net.pool("MAX_POOL_2D", x, (2, 2))
    x = net.flatten(x)
    x = net.dense(x, 120)
    x = net.dense(x, 84)
    return net.softmax(net.dense(x, 10, "NONE"))


def inverted_residuals(net):
    """Has MobileNetV2's blocks, some with 5x5 windows."""
    x = net.input(48, 48, 3)
    x = net.convolution(x, 8, (3, 3), "RELU6", strides=(2, 2))
    for channels, taps, stride in ((16, 3, 2), (16, 3, 1), (24, 5, 2), (24, 5, 1)):
        block = net.convolution(x, 4 * x.shape[-1], (1, 1), "RELU6")
        block = net.depthwise(block, (taps, taps), "RELU6", strides=(stride, stride))
        block = net.convolution(block, channels, (1, 1), "NONE")
        x = net.add(x, block) if block.shape == x.shape else block
    x = net.convolution(x, 96, (1, 1), "RELU6")
    return net.softmax(net.dense(net.mean(x), 10, "NONE"))


def sensor(net):
    """Has 1-D convolutions over 128 samples of six sensors. TFLite stores them as images of one row."""
    x = net.input(1, 128, 6)
    for channels, taps in ((16, 7), (32, 5)):
        x = net.convolution(x, channels, (1, taps))
        x = net.pool("MAX_POOL_2D", x, (1, 2))
    x = net.convolution(x, 48, (1, 3))
    x = net.pool("AVERAGE_POOL_2D", x, (1, 4))
    x = net.dense(net.flatten(x), 32)
    return net.softmax(net.dense(x, 6, "NONE"))


def odd_shapes(net):
    """Has odd channel counts, dilations, unequal strides and a depth multiplier."""
    x = net.input(37, 29, 3)
    x = net.convolution(x, 7, (5, 3), strides=(2, 1))
    x = net.depthwise(x, (3, 3), multiplier=3, strides=(1, 2))
    x = net.convolution(x, 13, (1, 1))
    x = net.convolution(x, 19, (3, 3), dilations=(2, 2))
    x = net.depthwise(x, (3, 3), dilations=(2, 3))
    x = net.convolution(x, 27, (2, 3), strides=(3, 2), padding="VALID")
    x = net.pool("AVERAGE_POOL_2D", x, (2, 3))
    return net.softmax(net.dense(net.flatten(x), 11, "NONE"))


NETWORKS = {"LeNet": lenet, "Inverted residuals": inverted_residuals, "Sensor": sensor, "Odd shapes": odd_shapes}


def quantized(layers):
    """Returns the bytes of a network's int8 file, and its multiply-accumulates."""
    floats = Network()
    ranges = _ranges(_content(floats, layers), floats.activations)
    integers = Network(ranges)
    return _content(integers, layers), integers.macs


def _content(net, layers):
    """The logits are an output too, since a softmax would hide most errors in them."""
    layers(net)
    given, *_, logits, scores = net.activations
    return net.writer.end_graph([given.index], [logits.index, scores.index]).content()


def _ranges(content, tensors):
    """Returns each tensor's lowest and highest value on seeded inputs. Each range includes 0."""
    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    random = np.random.default_rng(0)
    ranges = [(0.0, 0.0)] * len(tensors)
    for _ in range(_CALIBRATION_CALLS):
        interpreter.set_tensor(tensors[0].index, random.uniform(-1, 1, tensors[0].shape).astype(np.float32))
        interpreter.invoke()
        for number, tensor in enumerate(tensors):
            values = interpreter.get_tensor(tensor.index)
            lowest, highest = ranges[number]
            ranges[number] = min(lowest, float(values.min())), max(highest, float(values.max()))
    return ranges
