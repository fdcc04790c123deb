"""Strided windows over so little input that an axis has only one or two outputs, often with input left over."""

from sweep.drawing import family
from sweep.onnx_elementwise import BYTES
from sweep.onnx_models import FAMILIES
from sweep.onnx_quantized import quantization, weights


def short_window(g, *, is_pool=False):
    """Returns an image's sizes, and the attributes of a window over it."""
    rank = g.pick(1, 2, 2, 3)
    padding = g.pick(None, "pads", "pads", "SAME_UPPER", "SAME_LOWER")
    kernel = g.random.integers(1, 5, rank)
    strides = g.random.integers(2, 5, rank)
    dilations = g.random.integers(1, 3 if g.pick(0, 0, 1) and padding in (None, "pads") else 2, rank)
    pads = g.random.integers(0, kernel, (2, rank)) * (padding == "pads")
    leftovers = g.random.integers(g.pick(1, 1, 0), strides + g.pick(0, 0, 2))
    options = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
    if "SAME" in str(padding):
        # onnxruntime shifts a window that is shorter than its stride, by padding less than nothing.
        return (leftovers + 1).clip(max=kernel).tolist(), options | {"auto_pad": padding}
    options["pads"] = pads.reshape(-1).tolist()
    options["dilations"] = dilations.tolist() if dilations.max() > 1 else None
    if is_pool:
        options["ceil_mode"] = g.pick(None, None, 1)
    sizes = (kernel - 1) * dilations + 1 - pads.sum(0) + leftovers
    return sizes.clip(min=dilations).tolist(), options


def image(g, channels, sizes):
    """Its batch may be dynamic while its other sizes are not."""
    return g.input((g.pick(1, 2), channels, *sizes), fixed=g.pick([1], range(1, len(sizes) + 2)))


@family(FAMILIES, "Conv", "float32 float16", 12)
@family(FAMILIES, "ConvTranspose", "float32", 8)
def short_convolution(g):
    sizes, options = short_window(g)
    group = g.pick(1, 1, 2, 4)
    if g.operator == "ConvTranspose":
        sizes = g.random.integers(1, 3, len(sizes)).tolist()
        options["auto_pad"] = None
        options["pads"] = [(taps - 1) // 2 for taps in options["kernel_shape"]] * 2
    w = g.weights((4, 4 // group, *options["kernel_shape"]))
    return g(image(g, 4, sizes), w, g.pick(None, g.weights(4)), group=group, **options)


@family(FAMILIES, "MaxPool", "float32 uint8", 8)
@family(FAMILIES, "AveragePool", "float32", 12)
@family(FAMILIES, "LpPool", "float32", 4)
def short_pool(g):
    sizes, options = short_window(g, is_pool=True)
    if g.operator == "AveragePool":
        options["count_include_pad"] = g.pick(None, 1)
    return g(image(g, 3, sizes), **options)


@family(FAMILIES, "MaxPool AveragePool LpPool", "float32", 4)
def overhanging_pool(g):
    """Its only window on an axis is longer than the input."""
    g.is_dynamic = g.flag()
    size, taps, stride = g.pick((1, 2, 2), (2, 4, 3), (2, 3, 2))
    return g(g.given(g.values((2, 3, size, 7), g.type) - 20, [1]), kernel_shape=[taps, 2], strides=[stride, 2])


@family(FAMILIES, "ConvInteger QLinearConv Conv", BYTES, 4)
def short_integer_convolution(g):
    sizes, options = short_window(g)
    options["group"] = group = g.pick(1, 1, 2, 4)
    x = image(g, 4, sizes)
    w, scale, zero = weights(g, (4, 4 // group, *options["kernel_shape"]), 0)
    if g.operator == "ConvInteger":
        return g(x, w, g.values((), g.type), zero.flat[0], **options)
    if g.operator == "QLinearConv":
        return g(x, *quantization(g, 0.02), w, scale, zero, *quantization(g, 0.03), **options)
    real = g.op("DequantizeLinear", x, *quantization(g, 0.02))
    y = g(real, g.op("DequantizeLinear", w, scale, zero, axis=0), **options)
    return g.op("QuantizeLinear", y, *quantization(g, 0.03))


@family(FAMILIES, "MaxPool AveragePool com.microsoft.QLinearAveragePool", "int8", 4)
def short_integer_pool(g):
    sizes, options = short_window(g, is_pool=True)
    options.pop("dilations", None)
    sizes = [max(size, taps) for size, taps in zip(sizes, options["kernel_shape"], strict=True)]
    x = image(g, 3, sizes)
    steps = quantization(g, 0.03)
    if "QLinear" in g.operator:
        return g(x, *steps, *steps, **options)
    return g.op("QuantizeLinear", g(g.op("DequantizeLinear", x, *steps), **options), *steps)
