"""Random ONNX models that compute with their own dynamic sizes, as exporters write them."""

import itertools
import random
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

INPUTS = {"x": ["A", "B", 6], "y": ["A", "C", 6], "z": ["D", 1, 2]}
USUAL_SIZES = {"A": 2, "B": 3, "C": 3, "D": 2}
TO_THE_END = 2**63 - 1
_MOST_ELEMENTS = 2000


def inputs_of(sizes):
    shapes = {name: [sizes.get(size, size) for size in shape] for name, shape in INPUTS.items()}
    return {name: np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32) for name, shape in shapes.items()}


def other_sizes(seed, count):
    """Each differs from the usual sizes in one or two, so that many of them still fit the model."""
    draw = random.Random(seed)
    for _ in range(count):
        yield USUAL_SIZES | {name: draw.choice([0, 1, 1, 1, 2, 3, 4, 7]) for name in draw.sample("ABCD", 2)}


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def outputs_or_none(session, inputs):
    with suppress(Exception):  # onnxruntime has a class for each status
        return session.run(None, inputs)
    return None


def drawn_model(seed, layers):
    """Every layer's result is an output. onnxruntime runs it with the usual sizes."""
    drawing = _Drawing(seed)
    while len(drawing.arrays) < len(INPUTS) + layers:
        drawing.try_a_layer()
    return drawing.model(drawing.nodes, list(drawing.arrays)[len(INPUTS) :])


class _Drawing:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arrays = inputs_of(USUAL_SIZES)
        self.nodes = []
        self._numbers = itertools.count()

    def model(self, nodes, outputs):
        inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in INPUTS.items()]
        shapes = [[None] * self.arrays[name].ndim if name in self.arrays else None for name in outputs]
        declared = map(helper.make_tensor_value_info, outputs, itertools.repeat(onnx.TensorProto.FLOAT), shapes)
        graph = helper.make_graph(nodes, "main", inputs, list(declared))
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

    def try_a_layer(self):
        earlier = list(self.nodes)
        layers = [self.reshape] * 3 + [self.add, self.slice] * 2
        layers += [self.concat, self.expand, self.transpose, self.product, self.positions, self.flatten, self.tile]
        name = self.random.choice(layers)(self.tensor())
        with suppress(Exception):
            (array,) = session_of(self.model(self.nodes, [name])).run(None, inputs_of(USUAL_SIZES))
            if 0 < array.size <= _MOST_ELEMENTS and 0 < array.ndim < 6:
                self.arrays[name] = array
                return
        self.nodes = earlier

    def op(self, operator, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"t{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def constant(self, numbers):
        return self.op("Constant", value=numpy_helper.from_array(np.array(numbers, np.int64)))

    def tensor(self):
        return self.random.choice(list(self.arrays))

    def axis(self, x):
        return self.random.randrange(self.arrays[x].ndim)

    def size(self, x, axis):
        """Returns a vector of one size, in one of the ways that exporters write it."""
        way = self.random.randrange(4)
        if way == 0:
            return self.op("Shape", x, start=axis, end=axis + 1)
        shape = self.op("Shape", x)
        if way == 1:
            return self.op("Unsqueeze", self.op("Gather", shape, axis), [0])
        if way == 2:
            return self.op("Slice", shape, [axis - self.arrays[x].ndim], [axis + 1])
        narrow = self.op("Gather", self.op("Cast", shape, to=onnx.TensorProto.INT32), [axis])
        return self.op("Cast", narrow, to=onnx.TensorProto.INT64)

    def any_size(self):
        x = self.tensor()
        size = self.size(x, self.axis(x))
        operator = self.random.choice(["Add", "Sub", "Mul", "Div", None, None, None])
        if not operator:
            return size
        return self.op(operator, size, self.random.choice([[1], [2], [3], self.size(x, 0)]))

    def shape(self, sizes):
        return self.op("Concat", *sizes, axis=0)

    def reshape(self, x):
        sizes = [self.size(x, axis) for axis in range(self.arrays[x].ndim)]
        for _ in range(2):
            at = self.random.randrange(len(sizes))
            change = self.random.randrange(8)
            if change == 0 and sizes[at + 1 :]:
                sizes[at : at + 2] = [self.op("Mul", *sizes[at : at + 2])]
            elif change == 1:
                sizes[at : at + 2] = [[-1]]
            elif change == 2:
                sizes[at : at + 1] = [self.op("Div", sizes[at], [2]), [2]]
            elif change == 3:
                self.random.shuffle(sizes)
            elif change == 4:
                sizes.insert(at, [1])
            elif change == 5:
                sizes[at] = self.random.choice([[0], [-1], self.any_size()])
        return self.op("Reshape", x, self.shape(sizes), allowzero=self.random.randrange(2))

    def add(self, x):
        return self.op(self.random.choice(["Sub", "Max"]), x, self.tensor())

    def product(self, x):
        return self.op("Sign", self.op("MatMul", x, self.transposed_last(self.tensor())))

    def transposed_last(self, x):
        order = list(range(self.arrays[x].ndim))
        return self.op("Transpose", x, perm=order[:-2] + order[-2:][::-1])

    def transpose(self, x):
        rank = self.arrays[x].ndim
        return self.op("Transpose", x, perm=self.random.sample(range(rank), rank))

    def concat(self, x):
        return self.op("Concat", x, self.tensor(), axis=self.axis(x))

    def slice(self, x):
        start = self.random.choice([[0], [0], [1], [-2], self.any_size()])
        stop = self.random.choice([[TO_THE_END], [-1], [2], self.any_size(), self.any_size()])
        return self.op("Slice", x, start, stop, [self.axis(x)])

    def expand(self, x):
        sizes = [self.random.choice([[1], [-1], self.any_size()]) for _ in range(self.random.randint(1, 4))]
        shape = self.shape(sizes)
        return self.op("Expand", x, self.op("Where", self.op("Equal", shape, [-1]), [1], shape))

    def positions(self, x):
        start = self.random.choice([0, self.op("Squeeze", self.any_size())])
        stop = self.op("Add", start, self.op("Squeeze", self.any_size()))
        return self.op("Cast", self.op("Range", start, stop, 1), to=onnx.TensorProto.FLOAT)

    def flatten(self, x):
        return self.op("Flatten", x, axis=self.axis(x))

    def tile(self, x):
        repeats = [self.random.choice([[1], [1], [2], self.any_size()]) for _ in self.arrays[x].shape]
        return self.op("Tile", x, self.shape(repeats))
