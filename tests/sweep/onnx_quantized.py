"""ONNX's quantized operators, onnxruntime's own, and float operators between quantizers.

uint8 is never multiplied by int8 weights past 63, on which onnxruntime saturates with some CPUs.
"""

import numpy as np

from sweep.drawing import family
from sweep.onnx_elementwise import BYTES
from sweep.onnx_models import FAMILIES
from sweep.onnx_networks import window


def quantization(g, scale, dtype=None):
    dtype, g.is_quantized = dtype or g.type, True
    return [np.float32(scale), np.array(g.random.integers(-30, 30) + 128 * (dtype == "uint8"), dtype)]


def weights(g, shape, axis):
    """With their scale and zero point: one of each, or one for each channel."""
    dtype, count = g.pick(g.type, "int8"), g.pick((), (shape[axis],))
    values = g.values(shape, dtype, -63 if dtype != g.type else 3)
    return [values, g.random.uniform(0.002, 0.004, count).astype("f4"), np.full(count, 131 * (dtype == "uint8"), dtype)]


@family(FAMILIES, "QuantizeLinear DequantizeLinear", f"{BYTES} int16 uint16", 5)
def quantizer(g):
    shape, options = g.pick(((), {}), ((), {}), ((6,), {}), ((5,), {"axis": -1}), ((2, 2, 5), {"block_size": 3}))
    real = g.pick("float32", "float32", "float16")
    scale, zero = g.random.choice([0.25, 0.5, 0.03125], shape).astype(real), g.values(shape, g.type, -100)
    x = (
        g.input((2, 6, 5), 30 if "8" in g.type else 3000, dtype=real)
        if g.operator == "QuantizeLinear"
        else g.input((2, 6, 5))
    )
    return g(x, g.either(scale), g.pick(zero, zero, None), **options)


@family(FAMILIES, "DynamicQuantizeLinear", "float32", 3)
def dynamic_quantizer(g):
    g.is_quantized = True
    return g(g.given(g.values((3, 19), g.type) + g.pick(0, 20, -20)), outputs=3)


@family(FAMILIES, "MatMulInteger QLinearMatMul", BYTES, 5)
def integer_product(g):
    first, second = g.pick(((3, 70), (70, 5)), ((2, 3, 70), (70, 5)), ((2, 3, 70), (2, 70, 5)))
    x, (w, scale, zero) = g.input(first), weights(g, second, -1)
    if g.operator == "MatMulInteger":
        return g(x, w, *g.pick([], [g.either(g.values((), g.type)), zero]))
    return g(x, *quantization(g, 0.02), w, scale, zero, *quantization(g, 0.05))


@family(FAMILIES, "ConvInteger QLinearConv", BYTES, 6)
def integer_convolution(g):
    (sizes, options), group = window(g), g.pick(1, 1, 2, 4)
    x, (w, scale, zero) = g.input((2, 4, *sizes), fixed=[1]), weights(g, (4, 4 // group, *options["kernel_shape"]), 0)
    if g.operator == "ConvInteger":
        return g(x, w, *g.pick([], [g.values((), g.type), zero.flat[0]]), group=group, **options)
    bias = g.pick(None, g.values(4, "int32", -9000))
    return g(x, *quantization(g, 0.02), w, scale, zero, *quantization(g, 0.03), bias, group=group, **options)


@family(FAMILIES, "com.microsoft.QGemm", BYTES, 3)
def integer_gemm(g):
    transposed = g.flag()
    inputs = [g.input((3, 70)), *quantization(g, 0.02), *weights(g, (70, 5)[:: 1 - 2 * transposed], 1 - transposed)]
    inputs += [g.pick(None, g.values(5, "int32", -9000)), *g.pick([], quantization(g, 0.05))]
    return g(*inputs, transB=transposed, alpha=g.pick(None, 0.5))


@family(FAMILIES, "com.microsoft.MatMulIntegerToFloat", BYTES, 3)
def scaled_product(g):
    x = g.input(g.pick((3, 70), (2, 3, 70)))
    scale, zero = quantization(g, 0.02)
    w, scales, zeros = weights(g, (70, 5), 1)
    bias = g.pick(None, g.values(5, "float32"))
    return g.op("Neg", g(x, w, g.either(scale), scales, *g.pick([None, None], [zero, zeros]), bias))


@family(FAMILIES, "com.microsoft.DynamicQuantizeMatMul", "float32", 4)
def dynamic_product(g):
    dtype = g.pick("int8", "uint8")
    columns = g.pick((), (5,))
    scales = g.random.uniform(0.002, 0.004, columns).astype("f4")
    zeros = g.pick(None, g.values(columns, dtype))
    x = g.input(g.pick((3, 70), (2, 3, 70)))
    return g.op("Neg", g(x, g.values((70, 5), dtype, -63), scales, zeros, g.pick(None, g.values(5, "float32"))))


@family(FAMILIES, " ".join(f"com.microsoft.QLinear{name}" for name in ("Add", "Mul", "Concat", "Where")), BYTES)
def integer_pair(g):
    first, second = ((3, 5), (3, 5)) if "Concat" in g.operator else g.broadcast_shapes()
    inputs, output = (
        [g.input(first), *quantization(g, 0.02), g.input(second), *quantization(g, 0.03)],
        quantization(g, 0.04),
    )
    if "Concat" in g.operator:
        return g(*output, *inputs, axis=1)
    return g(*[g.input(first, dtype="bool")] * ("Where" in g.operator), *inputs, *output)


@family(FAMILIES, " ".join(f"com.microsoft.QLinear{name}" for name in ("LeakyRelu", "Sigmoid", "Softmax")), BYTES)
@family(FAMILIES, "com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool", BYTES, 2)
def integer_function(g):
    name = g.operator.removeprefix("com.microsoft.QLinear")
    options = {
        "LeakyRelu": {"alpha": 0.2},
        "Softmax": {"axis": g.pick(1, -1), "opset": g.pick(11, 13)},
        "AveragePool": {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 1, 1], "channels_last": g.flag()},
        "GlobalAveragePool": {"channels_last": g.flag()},
    }.get(name, {})
    output = [np.float32(1 / 256), np.array(np.iinfo(g.type).min, g.type)] if name[0] == "S" else quantization(g, 0.02)
    return g(g.input((2, 3, 5, 7)), *quantization(g, 0.03), *output, **options)


@family(FAMILIES, "Conv ConvTranspose MatMul Gemm", BYTES, 5)
@family(FAMILIES, "Add Mul MaxPool AveragePool GlobalAveragePool Relu Sigmoid Softmax Concat Transpose Pad", BYTES)
def between_quantizers(g):
    """IREE turns some of these into integer operators."""

    def real(shape):
        return g.op("DequantizeLinear", g.input(shape, fixed=[1]), *quantization(g, 0.02))

    def layer(shape, axis):
        w, scale, zero = weights(g, shape, axis)
        along = {"axis": axis} if scale.ndim else {}
        bias = g.op(
            "DequantizeLinear", g.values(shape[axis], "int32", -9000), scale * np.float32(0.02), **along and {"axis": 0}
        )
        return [g.op("DequantizeLinear", w, scale, zero, **along), g.pick(None, bias)]

    if "Conv" in g.operator:
        (sizes, options), group = window(g), g.pick(1, 1, 4) if g.operator == "Conv" else 1
        parameters = layer((4, 4 // group, *options["kernel_shape"]), int(g.operator != "Conv"))
        y = g(real((1, 4, *sizes)), *parameters, group=group, **options)
    elif g.operator in ("MatMul", "Gemm"):
        y = (
            g(real((3, 70)), *layer((5, 70), 0), transB=1)
            if g.operator == "Gemm"
            else g(real((2, 70, 70)), layer((70, 5), 1)[0])
        )
    else:
        others = {"Pad": [[0, 0, 1, 1] * 2]}.get(
            g.operator, [real((2, 3, 5, 7)) for _ in range(g.operator in ("Add", "Mul", "Concat"))]
        )
        options = {"kernel_shape": [2, 3], "pads": [1, 1, 1, 1]} if g.operator in ("MaxPool", "AveragePool") else {}
        y = g(real((2, 3, 5, 7)), *others, **{"axis": 1} if g.operator == "Concat" else options)
    return g.op("QuantizeLinear", y, *quantization(g, 0.04))


@family(FAMILIES, "QLinearConv", BYTES)
def one_zero_point(g):
    parameters = g.values((3, 2, 2), g.type), np.float32([0.002, 0.003, 0.004]), np.array(0, g.type)
    return g(g.input((1, 2, 7), fixed=[1]), *quantization(g, 0.02), *parameters, *quantization(g, 0.03))


@family(FAMILIES, "com.microsoft.QuantizeLinear", BYTES)
def early_quantizers(g):
    steps = quantization(g, 0.03125)
    return g.op("Neg", g.op("com.microsoft.DequantizeLinear", g(g.input((3, 7), dtype="float32"), *steps), *steps))


@family(FAMILIES, "MatMulInteger", BYTES, 3)
def zero_point_of_each_column(g):
    shapes = g.pick(((5, 70), (70, 5), 5), ((2, 3, 70), (70, 5), 5), ((2, 3, 70), (2, 70, 5), (2, 1, 5)))
    return g(g.input(shapes[0]), g.values(shapes[1], g.type), g.values((), g.type), g.values(shapes[2], g.type))
