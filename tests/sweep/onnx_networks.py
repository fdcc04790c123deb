"""The ONNX operators that networks are built from."""

import numpy as np
from onnx import helper

from sweep.drawing import family
from sweep.onnx_elementwise import FLOATS
from sweep.onnx_models import FAMILIES


def window(g, *, is_pool=False):
    """An image's sizes, and the attributes of a window over it."""
    rank = g.pick(2, 2, 1, 3, 2)
    kernel, pads = (
        g.pick([3, 2, 2], [2, 3, 1], [3, 3, 3])[:rank],
        g.pick(None, "even", "uneven", "SAME_UPPER", "SAME_LOWER", "VALID", "uneven"),
    )
    options = {"kernel_shape": kernel, "strides": g.pick(None, [2] * rank, [3, 1, 2][:rank])}
    if pads in ("even", "uneven"):
        options["pads"] = (
            [min(1, size - 1) for size in kernel] * 2 if pads == "even" else [0] * rank + [size - 1 for size in kernel]
        )
    else:
        options["auto_pad"] = pads
    if "SAME" not in str(pads):
        options["dilations"] = g.pick(None, None, [2, 1, 2][:rank])
        options |= {"ceil_mode": g.pick(None, 1)} if is_pool else {}
    return [7, 8, 5][:rank], options


@family(FAMILIES, "Conv", FLOATS, 10)
def convolution(g):
    (sizes, options), (group, channels) = window(g), g.pick((1, 5), (2, 6), (4, 4), (4, 8))
    weights = g.weights((channels, 4 // group, *options["kernel_shape"]))
    return g(g.input((2, 4, *sizes), fixed=[1]), weights, g.pick(None, g.weights(channels)), group=group, **options)


@family(FAMILIES, "ConvTranspose", FLOATS, 10)
def transposed_convolution(g):
    (sizes, options), group = window(g), g.pick(1, 1, 2, 4)
    extra = g.pick(None, None, "output_padding", "output_shape") if options["strides"] else None
    if extra == "output_padding":
        options[extra] = [stride - 1 for stride in options["strides"]]
    elif extra and not options.get("pads") and not options.get("auto_pad"):
        options[extra] = [(size - 1) * stride + 1 for size, stride in zip(sizes, options["strides"], strict=True)]
    weights = g.weights((4, 3, *options["kernel_shape"]))
    return g(g.input((1, 4, *sizes), fixed=[1]), weights, g.pick(None, g.weights(3 * group)), group=group, **options)


@family(FAMILIES, "MaxPool", f"{FLOATS} int8 uint8", 7)
@family(FAMILIES, "AveragePool", FLOATS, 12)
@family(FAMILIES, "LpPool", "float32", 8)
def pool(g):
    sizes, options = window(g, is_pool=True)
    options |= {
        "MaxPool": g.pick({}, {}, {}, {"outputs": 2}, {"outputs": 2, "storage_order": 1}),
        "AveragePool": {"count_include_pad": g.pick(None, 1)},
        "LpPool": {"p": g.pick(None, 1, 3)},
    }[g.operator]
    values = g.values((2, 3, *sizes), g.type)
    return g(g.given(values - 20 if "float" in g.type and g.flag() else values), **options)


@family(FAMILIES, "GlobalAveragePool GlobalMaxPool GlobalLpPool", FLOATS, 3)
def global_pool(g):
    values = g.values(g.pick((1, 2, 80, 80), (2, 3, 7), (1, 2, 3, 3, 5)), g.type, 0.3) - 2
    return g(g.given(values), **{"p": g.pick(None, 1, 3)} if "Lp" in g.operator else {})


@family(FAMILIES, "MaxUnpool", "float32", 2)
def unpool(g):
    options = {"kernel_shape": [2, 2], "strides": [2, 2]}
    return g(*g.op("MaxPool", g.input((2, 2, 4, 6)), outputs=2, **options), g.pick(None, [2, 2, 4, 6]), **options)


@family(FAMILIES, "MatMul", f"{FLOATS} int32 uint32", 4)
def product(g):
    shapes = g.pick(
        ((3, 5), (5, 19)),
        ((2, 1, 3, 5), (3, 5, 2)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((5,), (5,)),
        ((2, 3000), (3000, 3)),
        ((2, 3, 5), (5, 7)),
    )
    return g(g.input(shapes[0], -2, positive=True), g.pick(g.input, g.weights)(shapes[1], -1, positive=True))


@family(FAMILIES, "Gemm", FLOATS, 6)
def general_product(g):
    first, second, bias = g.flag(), g.flag(), g.pick(None, (7,), (3, 7), (3, 1), (1,), (1, 7), ())
    inner = g.pick(5, 5, 3000)
    a, b = (
        g.input((3, inner)[:: 1 - 2 * first], 1, positive=True),
        g.weights((inner, 7)[:: 1 - 2 * second], positive=True),
    )
    return g(
        a,
        b,
        None if bias is None else g.input(bias),
        transA=first,
        transB=second,
        alpha=g.pick(None, 0.5),
        beta=g.pick(None, -2.0, 0.0),
    )


@family(FAMILIES, "Einsum", FLOATS, 6)
def einsum(g):
    equation, *shapes = g.pick(
        ("bij,bjk->bik", (2, 3, 5), (2, 5, 7)),
        ("ij->ji", (3, 5)),
        ("...ij,...jk", (1, 3, 5), (2, 5, 7)),
        ("ii->i", (5, 5)),
        ("i,i", (3000,), (3000,)),
        ("bhqd, bhkd -> bhqk", (2, 1, 3, 5), (2, 1, 7, 5)),
        ("ij,jk,kl->il", (2, 3), (3, 5), (5, 2)),
        ("ba", (3, 5)),
        ("ijk->j", (2, 3, 5)),
        ("ij,ij->ij", (1, 5), (3, 5)),
    )
    return g(*(g.input(shape, 1, positive=True) for shape in shapes), equation=equation)


@family(FAMILIES, "Softmax LogSoftmax Hardmax", FLOATS, 4)
def softmax(g):
    return g(g.input(g.pick((2, 3, 5), (2, 1, 3000), (3, 19, 2)), g.pick(0.1, 100, 3)), axis=g.pick(None, 0, 1, -1))


@family(FAMILIES, "BatchNormalization InstanceNormalization GroupNormalization", FLOATS, 3)
def channel_normalization(g):
    x = g.given(g.values(g.pick((2, 6, 5), (1, 6, 50, 60), (2, 6, 2, 3, 2)), g.type) + 9, [1])
    vectors = [g.weights(6), g.weights(6), g.weights(6), g.weights(6, positive=True)][
        : 4 if "Batch" in g.operator else 2
    ]
    return g(x, *vectors, epsilon=g.pick(None, 0.5), **{"num_groups": g.pick(2, 3)} if "Group" in g.operator else {})


@family(FAMILIES, "LayerNormalization RMSNormalization SimplifiedLayerNormalization", FLOATS, 4)
def layer_normalization(g):
    shape, axis = g.pick((2, 3, 5), (1, 2, 3000)), g.pick(-1, 1, 2, 0)
    x, scale = g.given(g.values(shape, g.type, g.pick(3, 200)) + 9, [-1]), g.weights(shape[axis:])
    if g.operator == "SimplifiedLayerNormalization":
        g.nodes.append(helper.make_node(g.operator, [x, g.given(scale)], ["y"], "norm", axis=axis))
        return "y"
    more = {"outputs": g.pick(1, 3)} if "Layer" in g.operator else {}
    return g(
        x, scale, *[g.weights(shape[axis:])] * (bool(more) and g.flag()), axis=axis, epsilon=g.pick(None, 0.5), **more
    )


@family(FAMILIES, "LRN LpNormalization MeanVarianceNormalization", FLOATS, 3)
def other_normalization(g):
    options = {
        "LRN": g.pick({"size": 3}, {"size": 5, "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
        "LpNormalization": {"axis": g.pick(None, 1), "p": g.pick(None, 1)},
    }.get(g.operator, {"axes": g.pick(None, [1], [2, 3])})
    values = g.values((2, 7, 3, 5), g.type)
    values[0, :, 0] *= "Lp" not in g.operator
    return g(g.given(values), **options)


@family(FAMILIES, "Resize", "float32 uint8 float16", 14)
def resize(g):
    mode, by_sizes = g.pick(None, "linear", "cubic", "linear", None), g.flag()
    corners = g.pick(
        None,
        "asymmetric",
        "align_corners",
        "pytorch_half_pixel",
        "half_pixel_symmetric",
        "tf_crop_and_resize",
        "asymmetric",
    )
    options = {
        None: {"nearest_mode": g.pick(None, "floor", "ceil", "round_prefer_ceil")},
        "linear": {"antialias": g.pick(None, None, 1) if "float" in g.type and corners is None else None},
        "cubic": {"cubic_coeff_a": g.pick(None, -0.5), "exclude_outside": g.pick(None, 1)},
    }[mode]
    axes = g.pick(None, None, [2, 3]) if corners != "tf_crop_and_resize" else None
    sizes = g.either([1, 2, *g.pick([10, 16], [3, 5], [7, 1], [13, 19])][2 * bool(axes) :]) if by_sizes else None
    scales = (
        None
        if by_sizes
        else g.either(np.float32([1, 1, *g.pick([2, 2], [3, 4], [0.6, 0.5], [1.6, 1.25])][2 * bool(axes) :]))
    )
    if by_sizes and axes:
        options["keep_aspect_ratio_policy"] = g.pick(None, "not_larger", "not_smaller")
    region = np.float32([0, 0, 0.1, 0.27, 1, 1, 0.83, 1.21]) if corners == "tf_crop_and_resize" else np.float32([])
    g.is_quantized = mode is not None
    x = g.input((1, 2, 5, 8), fixed=[0, 1])
    return g(x, region, scales, sizes, mode=mode, coordinate_transformation_mode=corners, axes=axes, **options)


@family(FAMILIES, "Upsample Resize", "float32", 4)
def old_resize(g):
    g.opset = g.pick(7, 9) if g.operator == "Upsample" else 10
    scales = np.float32([1, 1, *g.pick([2, 3], [1.5, 2.5], [0.6, 0.5] if g.opset == 10 else [1, 4])])
    return g(g.input((1, 2, 5, 8)), scales, mode=g.pick("nearest", "linear"))


@family(FAMILIES, "GridSample", "float32", 9)
def grid_sample(g):
    mode = g.pick(None, "nearest", "cubic" if g.opset >= 20 else "bicubic")
    grid = g.given(g.random.uniform(-1.4, 1.4, (2, 3, 7, 2)).astype(g.type), [-1])
    return g(
        g.input((2, 3, 5, 4)),
        grid,
        mode=mode,
        padding_mode=g.pick(None, "border", "reflection"),
        align_corners=g.flag(),
    )


@family(FAMILIES, "AffineGrid", "float32", 2)
def affine_grid(g):
    return g(g.input((2, 2, 3), fixed=True), [2, 3, 5, 4], align_corners=g.flag())


@family(FAMILIES, "RoiAlign MaxRoiPool", "float32", 4)
def regions(g):
    x, boxes = g.input((2, 3, 9, 9), positive=True), np.float32([[0, 0, 8, 8], [1.3, 2.2, 6.1, 4.7]])
    if g.operator == "MaxRoiPool":
        return g(
            x, g.given(np.c_[np.float32([1, 0]), boxes], True), pooled_shape=[2, 3], spatial_scale=g.pick(None, 0.5)
        )
    options = {"mode": g.pick(None, "max"), "sampling_ratio": g.pick(None, 2), "spatial_scale": g.pick(None, 0.5)}
    return g(x, g.given(boxes, True), g.given(np.array([1, 0]), True), output_height=2, output_width=3, **options)


@family(FAMILIES, "DeformConv", "float32", 3)
def deformed(g):
    mask = g.pick(None, g.input((1, 4, 3, 4), 1, fixed=True))
    return g(
        g.input((1, 2, 4, 5), fixed=True),
        g.weights((3, 2, 2, 2)),
        g.input((1, 8, 3, 4), 1, fixed=True),
        g.pick(None, g.weights(3)),
        mask,
    )


@family(FAMILIES, "Col2Im", "float32", 2)
def columns(g):
    length, options = g.pick((12, {}), (9, {"strides": [2, 2], "pads": [1, 0, 1, 1]}))
    return g(g.input((1, 8, length), fixed=True), [4, 5], [2, 2], **options)


@family(FAMILIES, "NonMaxSuppression", "float32", 8)
def suppression(g):
    corners = g.random.uniform(0, 4, (2, 19, 2))
    boxes = np.concatenate([corners, corners + g.random.uniform(1, 4, corners.shape)], -1).astype(g.type)
    boxes[0, 0] = boxes[0, 0, [2, 3, 0, 1]]
    scores = g.random.uniform(-0.2, 1, (2, g.pick(1, 3), 19)).astype(g.type)
    limits = (
        [g.pick(3, 100, 2**63 - 1, 5)],
        np.float32([g.pick(0.5, 0.1, 0)]),
        g.pick(None, np.float32([0.4]), np.float32([2])),
    )
    return g(
        g.given(boxes, [-1]),
        g.given(scores),
        *(None if x is None else g.either(x) for x in limits),
        center_point_box=g.pick(None, 1),
    )


@family(FAMILIES, "LSTM GRU RNN", FLOATS, 6)
def recurrent(g):
    gates, direction = {"LSTM": 4, "GRU": 3, "RNN": 1}[g.operator], g.pick(None, "reverse", "bidirectional")
    ways, is_lstm = 1 + (direction == "bidirectional"), g.operator == "LSTM"
    inputs = [
        g.input((4, 3, 7), 1, fixed=[2]),
        g.weights((ways, 5 * gates, 7), 0.4),
        g.weights((ways, 5 * gates, 5), 0.4),
    ]
    inputs += [g.pick(None, g.weights((ways, 10 * gates))), g.given(np.int32([4, 1, 3])) if g.pick(0, 0, 1) else None]
    inputs += [g.input((ways, 3, 5), 1, fixed=[0, 2]) if g.flag() else None for _ in range(1 + is_lstm)]
    inputs += [g.pick(None, None, g.weights((ways, 15)))] * is_lstm
    activations = {"LSTM": ["HardSigmoid", "Softsign", "Relu"], "GRU": ["HardSigmoid", "Softsign"], "RNN": ["Relu"]}[
        g.operator
    ]
    own = {"LSTM": {"input_forget": 1}, "GRU": {"linear_before_reset": 1}, "RNN": {}}[g.operator]
    options = g.pick({}, own, {"clip": 0.7}, {"activations": activations * ways}, {}, own)
    return g(*inputs, hidden_size=5, direction=direction, outputs=2 + is_lstm, **options)


@family(FAMILIES, "Attention", FLOATS, 5)
def attention(g):
    heads, mask = g.pick(2, 1), g.pick(None, "bool", g.type)
    query, key, value = (
        g.input((2, 2, 3, 4), 1, fixed=[1, 3]),
        *(g.input((2, heads, 5, 4), 1, fixed=[1, 3]) for _ in "kv"),
    )
    mask = mask and g.given(
        g.values((3, 5), mask) | np.eye(3, 5, dtype=bool) if mask == "bool" else g.values((1, 1, 3, 5), mask)
    )
    return g(
        query,
        key,
        value,
        mask,
        is_causal=g.flag(),
        scale=g.pick(None, 0.3),
        softcap=g.pick(None, None, 2.0) if not mask else None,
    )


@family(FAMILIES, "RotaryEmbedding com.microsoft.RotaryEmbedding", FLOATS, 2)
def rotary(g):
    shape, positions = g.pick((2, 2, 3, 8), (2, 3, 16)), g.given(g.indices((2, 3), 9, False))
    tables, x = [g.weights((9, 4)) for _ in "cs"], g.input(shape, fixed=[1, 3] if len(shape) == 4 else [2])
    if "." in g.operator and g.flag():
        positions = g.given(np.array([2]), True)
    inputs = [positions, *tables] if "." in g.operator else [*tables, positions]
    return g(x, *inputs, interleaved=g.flag(), num_heads=2 if len(shape) == 3 else None)


@family(FAMILIES, "com.microsoft.GroupQueryAttention", "float32", 4)
def grouped_attention(g):
    length, past, rotates = *g.pick((3, 0), (1, 4), (2, 3)), g.flag()
    parts = [g.input((1, length, width), 1, fixed=[0, 2]) for width in g.pick([64, 32, 32], [128])]
    inputs = [*parts, None, None][:3] + [g.input((1, 2, past, 16), 1, fixed=[0, 1, 3]) for _ in "kv"]
    inputs += [g.given(np.int32([past + length - 1]), True), g.given(np.int32(past + length))]
    tables = [g.weights((9, 8)) for _ in range(2 * rotates)]
    return g(*inputs, *tables, num_heads=4, kv_num_heads=2, do_rotary=rotates, outputs=3)


@family(FAMILIES, "com.microsoft.FusedMatMul", "float32", 4)
def fused_product(g):
    return g(g.input((2, 5, 5)), g.input((2, 5, 5)), transA=g.flag(), transB=g.flag(), alpha=g.pick(None, 0.5))


@family(FAMILIES, "com.microsoft.SkipSimplifiedLayerNormalization com.microsoft.SkipLayerNormalization", "float32", 2)
def skip_normalization(g):
    return g(g.input((2, 3, 8)), g.input((2, 3, 8)), g.weights(8), g.pick(None, g.weights(8)), epsilon=1e-5)


@family(FAMILIES, "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "float32", 6)
def loss(g):
    shape = g.pick((3, 5), (3, 5, 2), (2, 5, 3, 2))
    labels, weights = g.given(g.indices((shape[0], *shape[2:]), 5, False)), g.pick(None, g.weights(5, positive=True))
    return g(g.input(shape), labels, weights, reduction=g.pick(None, "sum", "none"), ignore_index=g.pick(None, 1))


@family(FAMILIES, "Det", "float32", 3)
def determinant(g):
    values = g.values(g.pick((2, 2), (3, 3, 3), (4, 4)), g.type, 1)
    values[..., 0, 0] = 0
    return g(g.given(values, True))


@family(FAMILIES, "BlackmanWindow HammingWindow HannWindow", "float32", 2)
def signal_window(g):
    return g(g.given(np.array(9)), periodic=g.flag())


@family(FAMILIES, "MelWeightMatrix", "float32")
def mel(g):
    return g(np.array(8), np.array(16), g.given(np.array(8192)), np.float32(0), np.float32(4096))


@family(FAMILIES, "DFT STFT", "float32", 4)
def fourier(g):
    one_sided, g.slack = g.flag(), 1e-6  # parts that should be zero are onnxruntime's rounding
    x = g.input((2, 16, 1 if one_sided else g.pick(1, 2)), fixed=True)
    if g.operator == "STFT":
        return g(x, np.array(3), g.pick(None, g.weights(8)), np.array(8), onesided=one_sided)
    return g(x, g.pick(None, None, np.array(8)), onesided=one_sided, inverse=0 if one_sided else g.flag())


@family(FAMILIES, "MaxPool AveragePool", "float32", 3)
def size_of_pool(g):
    """ONNX's inference counts a last window that lies wholly in the padding."""
    options = g.pick({"pads": [1] * 4}, {"auto_pad": "VALID"}, {})
    pooled = g(g.input((1, 2, 5, 5)), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, **options)
    return g.op("Shape", pooled), g.op("Reshape", g.op("Neg", pooled), g.op("Shape", pooled))


@family(FAMILIES, "Resize", "float32 int32", 3)
def slight_resize(g):
    """Some scales change no size."""
    scales = np.float32([1, 1, *g.pick([1.1, 1.1], [1, 1], [2, 2])])
    return g(g.input((1, 2, 5, 8), -99, fixed=[0, 1]), np.float32([]), scales, mode="linear")


@family(FAMILIES, "ConvTranspose", "float32", 2)
def gapped_convolution(g):
    options = g.pick({"auto_pad": "SAME_UPPER"}, {})
    return g(g.input((1, 2, 4), fixed=[1]), g.weights((2, 3, 2)), strides=[3], **options)


@family(FAMILIES, "com.microsoft.MatMulNBits", "float32", 4)
def packed_product(g):
    inputs = [g.input((2, 3, 40), fixed=[2]), g.values((5, 3, 8), "uint8"), g.weights(15, 0.1, positive=True)]
    inputs += [g.pick(None, g.values(10, "uint8"), g.weights(15, positive=True)), None, g.pick(None, g.weights(5))]
    return g.op("Neg", g(*inputs, K=40, N=5, bits=4, block_size=16))


@family(FAMILIES, "MatMul", "int32 uint32 int64 uint64", 3)
def wide_product(g):
    first, second = g.pick(((3, 5), (5, 19)), ((2, 1, 3, 5), (3, 5, 2)), ((2, 3, 5), (2, 5, 7)))
    return g(g.input(first, -20000, positive=True), g.input(second, -20000, positive=True))
