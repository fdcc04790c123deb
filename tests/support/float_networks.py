"""ONNX models of floats, written layer by layer or drawn at random. One model holds many small networks."""

import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.quantized_onnx import in_onnxruntime

_CHANNELS = (1, 2, 3, 5, 8, 12, 16, 17, 24, 32, 40, 70)
_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Gelu", "Elu", "Abs", "Softplus")


class Network:
    """Each value is a name. An input's open axes have a name in the model, and a size here."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.feeds = {}
        self._inputs = []
        self._nodes = []
        self._constants = {}
        self._types = {}

    def input(self, *shape, open_axes=()):
        name = f"x{len(self._inputs)}"
        declared = [f"{name}_{axis}" if axis in open_axes else size for axis, size in enumerate(shape)]
        self._inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, declared))
        self._types[name] = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)
        self.feeds[name] = self.random.standard_normal(shape, np.float32)
        return name

    def constant(self, array):
        name = f"c{len(self._constants)}"
        tensor = self._constants[name] = numpy_helper.from_array(np.asarray(array), name)
        self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        return name

    def weights(self, *shape, depth=1):
        return self.constant(self.random.standard_normal(shape, np.float32) / np.float32(math.sqrt(depth)))

    def add(self, operator, *inputs, **attributes):
        name = f"{operator}{len(self._nodes)}"
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        node = helper.make_node(operator, names, [name], name, **attributes)
        schema = onnx.defs.get_schema(operator, 20)
        self._types |= onnx.shape_inference.infer_node_outputs(schema, node, self._types, self._constants)
        self._nodes.append(node)
        return name

    def shape(self, value):
        return [size.dim_value for size in self._types[value].tensor_type.shape.dim]

    def convolve(self, image, channels, window, group=1, has_bias=True, **attributes):
        depth = self.shape(image)[1] // group
        weights = self.weights(channels, depth, *window, depth=depth * math.prod(window))
        bias = [self.weights(channels)] if has_bias else []
        return self.add("Conv", image, weights, *bias, group=group, **attributes)

    def dense(self, rows, channels):
        depth = self.shape(rows)[-1]
        return self.add(
            "Add", self.add("MatMul", rows, self.weights(depth, channels, depth=depth)), self.weights(channels)
        )

    def save(self, path, *outputs):
        unsized = ([None] * len(self.shape(name)) for name in outputs)
        declared = list(map(helper.make_tensor_value_info, outputs, [onnx.TensorProto.FLOAT] * len(outputs), unsized))
        graph = helper.make_graph(self._nodes, "main", self._inputs, declared, self._constants.values())
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), path)
        return path


def onnxruntime_outputs(path, feeds):
    return in_onnxruntime(onnx.load(path), feeds)


def draw(seed, count, has_open_sizes=False):
    """Returns a network and its outputs, each of which is the end of a chain of its own."""
    network = Network(seed)
    dice = random.Random(seed)
    chains = [dice.choice([_Images, _Images, _Sequences])(network, dice, has_open_sizes) for _ in range(count)]
    return network, [chain.draw() for chain in chains]


class _Chain:
    def __init__(self, network, dice, has_open_sizes):
        self.network = network
        self.add = network.add
        self.shape = network.shape
        self.dice = dice
        self.has_open_sizes = has_open_sizes

    def activation(self, x):
        kind = self.dice.randrange(4)
        if kind == 0:
            return self.add("Mul", x, self.add("Sigmoid", x))
        if kind == 1:
            return self.add("Clip", x, np.float32(-0.5), np.float32(1))
        return self.add(self.dice.choice(_ACTIVATIONS), x)

    def softmax(self, x):
        return self.add("Softmax", x, axis=self.dice.choice([1, -1]))


class _Images(_Chain):
    def draw(self):
        dice = self.dice
        self.axes = dice.choice([1, 2, 2, 2, 2, 3])
        sizes = [dice.randint(1, (40, 19, 6)[self.axes - 1]) for _ in range(self.axes)]
        open_axes = dice.choice([(0,), (0, 2), (2, 3)]) if self.has_open_sizes else ()
        self.has_fixed_images = 2 not in open_axes
        x = self.network.input(dice.choice([1, 1, 2, 3]), dice.choice(_CHANNELS), *sizes, open_axes=open_axes)
        x = self.convolution(x)
        steps = [self.convolution, self.convolution, self.depthwise, self.depthwise, self.pool, self.activation]
        steps += [self.activation, self.residual, self.excite, self.join, self.cut, self.normalize, self.softmax]
        steps += [self.channels_last, self.enlarge]
        for _ in range(dice.randint(1, 4)):
            x = dice.choice(steps)(x)
        if self.has_fixed_images and dice.random() < 0.2:
            flat = self.add("Flatten", x)
            return self.add("Gemm", flat, self.network.weights(11, self.shape(flat)[1], depth=100), transB=1)
        return x

    def window(self, x, may_dilate=True):
        """Returns the sizes of a window that fits, and its attributes."""
        dice = self.dice
        sizes, dilations, before, after = [], [], [], []
        for length in self.shape(x)[2:]:
            taps = dice.choice([1, 1, 2, 3, 3, 3, 5, 7] if self.axes < 3 else [1, 2, 3])
            dilation = dice.choice([1, 1, 1, 2]) if may_dilate else 1
            span = (taps - 1) * dilation + 1
            first, last = dice.choice([(0, 0), (span // 2, span // 2), (0, span // 2), (span - 1, 0)])
            if length + first + last < span:
                first = last = span // 2
            for numbers, number in zip((sizes, dilations, before, after), (taps, dilation, first, last), strict=True):
                numbers.append(number)
        strides = [dice.choice([1, 1, 1, 2, 3]) for _ in sizes]
        return sizes, {"strides": strides, "pads": before + after} | ({"dilations": dilations} if may_dilate else {})

    def convolution(self, x):
        group = self.dice.choice([count for count in (1, 1, 1, 1, 2, 4) if self.shape(x)[1] % count == 0])
        window, attributes = self.window(x)
        channels = group * self.dice.choice(_CHANNELS[: 12 // group + 2])
        return self.network.convolve(x, channels, window, group, self.dice.random() < 0.8, **attributes)

    def depthwise(self, x):
        channels = self.shape(x)[1]
        window, attributes = self.window(x)
        return self.network.convolve(x, channels * self.dice.choice([1, 1, 1, 2]), window, channels, **attributes)

    def pool(self, x):
        window, attributes = self.window(x, may_dilate=False)
        if self.dice.random() < 0.5:
            return self.add("MaxPool", x, kernel_shape=window, **attributes)
        return self.add("AveragePool", x, kernel_shape=window, count_include_pad=self.dice.randrange(2), **attributes)

    def same_size(self, x, channels):
        taps = self.dice.choice([1, 3])
        return self.network.convolve(x, channels, [taps] * self.axes, pads=[taps // 2] * 2 * self.axes)

    def residual(self, x):
        other = self.same_size(x, self.shape(x)[1]) if self.dice.random() < 0.3 else x
        sides = [other, self.same_size(x, self.shape(x)[1])]
        self.dice.shuffle(sides)
        return self.add("Relu", self.add(self.dice.choice(["Add", "Sub", "Mul", "Max"]), *sides))

    def excite(self, x):
        squeezed = self.add(self.dice.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)
        return self.add("Mul", x, self.add("HardSigmoid", self.same_size(squeezed, self.shape(x)[1])))

    def join(self, x):
        return self.add("Concat", x, self.same_size(x, self.dice.choice(_CHANNELS)), axis=1)

    def cut(self, x):
        axis = self.dice.randrange(1, 2 + self.axes * self.has_fixed_images)
        size = self.shape(x)[axis]
        return self.add("Slice", x, [self.dice.randrange(size)], [size], [axis], [self.dice.choice([1, 1, 2])])

    def normalize(self, x):
        channels = self.shape(x)[1]
        numbers = [self.network.weights(channels) for _ in range(3)]
        variance = self.network.random.uniform(0.5, 2, channels).astype(np.float32)
        scaled = self.add("BatchNormalization", x, *numbers, variance)
        return self.add("PRelu", scaled, self.network.weights(channels, *[1] * self.axes))

    def channels_last(self, x):
        axes = list(range(2, 2 + self.axes))
        rows = self.network.dense(self.add("Transpose", x, perm=[0, *axes, 1]), self.dice.choice(_CHANNELS))
        return self.add("Transpose", rows, perm=[0, axes[-1], *(axis - 1 for axis in axes)])

    def transposed_convolution(self, x):
        dice = self.dice
        channels = self.shape(x)[1]
        group = dice.choice([count for count in (1, 1, 2, channels) if channels % count == 0])
        outputs = dice.choice([1, 6])
        window = [dice.choice([2, 3, 4, 5]) for _ in range(self.axes)]
        operands = (
            self.network.weights(channels, outputs, *window, depth=channels),
            self.network.weights(outputs * group),
        )
        strides = [dice.choice([1, 2, 2, 3]) for _ in window]
        pads = [dice.randint(0, (taps - 1) // 2) for taps in window * 2]
        extra = [dice.randrange(stride) for stride in strides]
        return self.add("ConvTranspose", x, *operands, group=group, strides=strides, pads=pads, output_padding=extra)

    def enlarge(self, x):
        if math.prod(self.shape(x)) > 4000:
            return self.activation(x)
        if self.axes != 2 or self.dice.random() < 0.5:
            return self.transposed_convolution(x)
        return self.add("Resize", x, "", np.float32([1, 1, 2, 2]), mode=self.dice.choice(["nearest", "linear"]))


class _Sequences(_Chain):
    def draw(self):
        dice = self.dice
        shape = dice.choice([1, 2, 3]), dice.choice([1, 2, 5, 13, 16, 33]), dice.choice(_CHANNELS)
        x = self.network.input(*shape, open_axes=dice.choice([(0,), (1,), (0, 1)]) if self.has_open_sizes else ())
        x = self.dense(x)
        steps = [self.dense, self.attention, self.attention, self.normalize, self.root_mean_square, self.activation]
        steps += [self.softmax, self.mean, self.own_products, self.weights_first]
        for _ in range(dice.randint(1, 3)):
            x = dice.choice(steps)(x)
        return x

    def dense(self, x):
        return self.network.dense(x, self.dice.choice(_CHANNELS))

    def attention(self, x):
        heads = self.dice.choice([1, 2, 3])
        size = self.dice.choice([3, 8, 20, 32])

        def part(order):
            rows = self.add("Reshape", self.network.dense(x, heads * size), [0, 0, heads, size])
            return self.add("Transpose", rows, perm=order)

        scores = self.add("Div", self.add("MatMul", part([0, 2, 1, 3]), part([0, 2, 3, 1])), np.float32(3))
        mask = self.add("Reshape", self.add("ReduceMax", x, [-1], keepdims=0), [0, 1, 1, -1])
        mixed = self.add("MatMul", self.add("Softmax", self.add("Add", scores, mask)), part([0, 2, 1, 3]))
        return self.add("Reshape", self.add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, heads * size])

    def normalize(self, x):
        wide = self.network.dense(x, self.dice.choice(_CHANNELS[4:]))
        channels = self.shape(wide)[-1]
        return self.add("LayerNormalization", wide, self.network.weights(channels), self.network.weights(channels))

    def root_mean_square(self, x):
        mean = self.add("ReduceMean", self.add("Mul", x, x), [-1])
        return self.add("Div", x, self.add("Sqrt", self.add("Add", mean, np.float32(0.1))))

    def mean(self, x):
        operator = self.dice.choice(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"])
        return self.add("Sub", self.activation(x), self.add(operator, x, [self.dice.choice([1, 2])]))

    def own_products(self, x):
        small = self.add("Tanh", x)
        turned = self.add("Transpose", small, perm=[0, 2, 1])
        return self.add("Add", self.add("MatMul", self.add("MatMul", small, turned), small), x)

    def weights_first(self, x):
        depth = self.shape(x)[-1]
        weights = self.network.weights(self.dice.choice(_CHANNELS), depth, depth=depth)
        return self.add(
            "Transpose", self.add("MatMul", weights, self.add("Transpose", x, perm=[0, 2, 1])), perm=[0, 2, 1]
        )
