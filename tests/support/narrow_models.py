"""Products with narrow weights, in the forms that exporters write."""

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support.tflite_models import Writer

MICROSOFT = "com.microsoft"


class Graph:
    """Collects nodes. An array among a node's inputs becomes an initializer, and None is an input that is left out."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes = []
        self.initializers = []
        self.inputs = []

    def input(self, shape, dtype="float32", name="x"):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def node(self, operator, *inputs, outputs=1, **attributes):
        name = f"{operator}{len(self.nodes)}"
        results = [f"{name}_{place}" for place in range(outputs)]
        self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), results, name, **attributes))
        return results if outputs > 1 else results[0]

    def model(self, *outputs, element=TensorProto.FLOAT):
        results = [helper.make_tensor_value_info(name, element, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "main", self.inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def integers(self, shape, dtype):
        limits = ml_dtypes.iinfo(np.dtype(dtype))
        return self.random.integers(int(limits.min), int(limits.max) + 1, shape).astype(dtype)

    def scales(self, shape, dtype="float32"):
        return np.asarray(self.random.uniform(0.002, 0.02, shape), dtype)

    def floats(self, shape, dtype="float32"):
        return self.random.standard_normal(shape).astype(dtype)

    def _name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        self.initializers.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.initializers)}"))
        return self.initializers[-1].name


def dynamic_int8(g, x, depth, columns, dtype="int8", *, by_column=True, has_zero_points=False, has_bias=True):
    """As onnxruntime's quantize_dynamic writes it. Without zero points, its weights leave out -128."""
    shape = [columns] if by_column else []
    weights = g.integers([depth, columns], dtype)
    zero_points = g.integers(shape, dtype) if has_zero_points else np.zeros(shape, dtype)
    integers, scale, zero_point = g.node("DynamicQuantizeLinear", x, outputs=3)
    sums = g.node(
        "MatMulInteger", integers, weights if has_zero_points else weights.clip(-127), zero_point, zero_points
    )
    y = g.node("Mul", g.node("Cast", sums, to=TensorProto.FLOAT), g.node("Mul", scale, g.scales(shape)))
    return g.node("Add", g.floats(columns), y) if has_bias else y


def dynamic_convolution(g, x, shape, dtype="uint8", **attributes):
    """As quantize_dynamic writes a Conv whose weights have that shape."""
    integers, scale, zero_point = g.node("DynamicQuantizeLinear", x, outputs=3)
    sums = g.node("ConvInteger", integers, g.integers(shape, dtype), zero_point, g.integers([], dtype), **attributes)
    y = g.node("Mul", g.node("Cast", sums, to=TensorProto.FLOAT), g.node("Mul", scale, g.scales([])))
    return g.node("Add", y, g.node("Reshape", g.floats(shape[0]), np.array([1, -1, *[1] * (len(shape) - 2)])))


def packed(g, x, depth, columns, bits=4, block=32, zero_points="", *, has_bias=False, dtype="float32", **attributes):
    """A MatMulNBits, whose zero points are "" for none, "packed" or "floats"."""
    blocks = -(-depth // block)
    zeros = None
    if zero_points == "packed":
        zeros = g.integers([columns, -(-blocks * bits // 8)], "uint8")
    elif zero_points == "floats":
        zeros = g.random.uniform(0, 2**bits - 1, [columns, blocks]).astype(dtype)
    weights = g.integers([columns, blocks, block * bits // 8], "uint8")
    inputs = [
        x,
        weights,
        g.scales([columns, blocks], dtype),
        zeros,
        None,
        g.floats(columns, dtype) if has_bias else None,
    ]
    return g.node(
        "MatMulNBits", *inputs, K=depth, N=columns, bits=bits, block_size=block, domain=MICROSOFT, **attributes
    )


def dequantized(g, shape, dtype="int8", axis=None, block=0, *, has_zero_points=False):
    """Weights behind a DequantizeLinear, with one scale, one for each place on `axis`, or blocks along that."""
    table = [] if axis is None else [shape[axis]]
    if block:
        table = [-(-size // block) if at == axis else size for at, size in enumerate(shape)]
    zero_points = g.integers(table, dtype) if has_zero_points else None
    options = {"axis": axis or 0, "block_size": block}
    return g.node("DequantizeLinear", g.integers(shape, dtype), g.scales(table), zero_points, **options)


def hybrid_convolution(shape, filters, stride=1, dilation=1, *, is_padded=True):
    """Returns a TFLite file with one CONV_2D, whose weights have the shape `filters`."""
    g = Graph()
    writer = Writer()
    x = writer.tensor("x", shape)
    weights = writer.tensor(
        "weights", filters, "int8", g.scales(filters[0]), data=g.integers(filters, "int8").clip(-127)
    )
    bias = writer.tensor("bias", filters[:1], data=g.floats(filters[0]))
    lost = [0 if is_padded else (taps - 1) * dilation for taps in filters[1:3]]
    sizes = [-(-(size - less) // stride) for size, less in zip(shape[1:3], lost, strict=True)]
    y = writer.tensor("y", [shape[0], *sizes, filters[0]])
    options = {"strideH": stride, "strideW": stride, "dilationHFactor": dilation, "dilationWFactor": dilation}
    writer.operator("CONV_2D", [x, weights, bias], [y], "Conv2D", padding=int(not is_padded), **options)
    return writer.end_graph([x], [y]).content()


def hybrid_dense(shape, columns, dtype="int8", *, by_channel=True, has_bias=True, depth=None, block=0, **options):
    """Returns a TFLite file with one FULLY_CONNECTED."""
    g = Graph()
    depth = depth or shape[-1]
    writer = Writer()
    integers = g.integers([columns, depth], dtype).astype(np.int8).clip(-127)
    x = writer.tensor("x", shape)
    weights = writer.tensor("weights", integers.shape, "int8", g.scales(columns if by_channel else 1), data=integers)
    if dtype != "int8":
        writer.pack(writer.stored(weights), integers, dtype)
    if block:
        writer.stored(weights).quantization = writer.blocks(g.scales([columns, depth // block], "float16"), block)
    bias = writer.tensor("bias", [columns], data=g.floats(columns)) if has_bias else -1
    rows = shape[:-1] if options.get("keepNumDims") else [-1 if -1 in shape else int(np.prod(shape)) // depth]
    y = writer.tensor("y", [*rows, columns])
    writer.operator("FULLY_CONNECTED", [x, weights, bias], [y], "FullyConnected", **options)
    return writer.end_graph([x], [y]).content()
