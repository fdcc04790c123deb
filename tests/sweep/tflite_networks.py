"""The TFLite operators that networks are built from."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from sweep.drawing import family
from sweep.tflite_models import FAMILIES, Value
from sweep.tflite_plain import ACTIVATIONS, ALL, unit_range

WEIGHTED = f"{ALL} hybrid float16"
NARROW = "8x4 8x2 16x4 hybrid4 hybrid2"
HYBRID_SLACK = 0.03  # LiteRT and the device may each round the input of a hybrid layer to 8 bits, or not


def window(g):
    stride = g.pick((1, 1), (2, 2), (1, 3))
    return {
        "padding": g.flag(),
        "strideH": stride[0],
        "strideW": stride[1],
        "fusedActivationFunction": g.pick(*ACTIVATIONS),
    }


def with_bias(g, count, x, weights, is_optional=False):
    """The bias, and the option that gives its type."""
    g.slack, bias = HYBRID_SLACK * (g.type == "hybrid"), g.bias(count, x, weights)
    return (None, {}) if is_optional and g.pick(0, 0, 1) else (bias, {"quantizedBiasType": g.bias_type})


@family(FAMILIES, "CONV_2D DEPTHWISE_CONV_2D", WEIGHTED, 5)
def convolution(g):
    x, options, (height, width) = g.input((2, 7, 8, 4), 1, batch=True), window(g), g.pick((3, 3), (1, 1), (2, 3))
    if (options["strideH"], options["strideW"]) == (1, 1):
        options |= {"dilationHFactor": g.pick(1, 2), "dilationWFactor": g.pick(2, 1)}
    if g.operator == "CONV_2D":
        weights = g.weights((6, height, width, g.pick(4, 4, 4, 2)), 0)
        bias, more = with_bias(g, 6, x, weights)
        return g(x, weights, bias, kind="Conv2D", **options, **more)
    weights = g.weights((1, height, width, 4 * (multiplier := g.pick(1, 1, 2))), 3)
    return g(
        x,
        weights,
        with_bias(g, 4 * multiplier, x, weights)[0],
        kind="DepthwiseConv2D",
        depthMultiplier=multiplier,
        **options,
    )


@family(FAMILIES, "CONV_2D DEPTHWISE_CONV_2D MAX_POOL_2D AVERAGE_POOL_2D", "float32 int8", 2)
def window_over_any_width(g):
    """SAME padding depends on the width, if there is a stride."""
    x = g.given(g.values((2, 5, 8 + g.index % 2, 4), "float32") - 1)
    options = {"strideH": g.pick(1, 2), "strideW": 2}
    if "POOL" in g.operator:
        y = g(x, kind="Pool2D", filterHeight=3, filterWidth=3, like=x, **options)
    elif g.operator == "CONV_2D":
        weights = g.weights((5, 3, 3, 4), 0)
        y = g(x, weights, g.bias(5, x, weights), kind="Conv2D", **options)
    else:
        weights = g.weights((1, 3, 3, 4), 3)
        y = g(x, weights, g.bias(4, x, weights), kind="DepthwiseConv2D", depthMultiplier=1, **options)
    g.open_width(x, y)
    return y


@family(FAMILIES, "CONV_2D DEPTHWISE_CONV_2D", "float32 int8 16x8 8x4 hybrid4", 4)
@family(FAMILIES, "MAX_POOL_2D AVERAGE_POOL_2D", "float32 int8", 4)
def short_window(g):
    """An axis has only one or two outputs, often with input left over. SAME allows less input than a window."""
    is_valid = g.flag()
    taps = g.random.integers(1, 5, 2)
    strides = g.random.integers(2, 5, 2)
    is_dilated = "CONV" in g.operator and g.pick(0, 0, 1)
    dilations = g.random.integers(1, 2 + is_dilated, 2)
    least = (taps - 1) * dilations + 1 if is_valid else 1
    height, width = (least + g.random.integers(0, strides + g.pick(0, 0, 2))).tolist()
    x = g.input((g.pick(1, 2), height, width, 4), 1, batch=True)
    options = {"padding": is_valid, "strideH": int(strides[0]), "strideW": int(strides[1])}
    if "POOL" in g.operator:
        return g(x, kind="Pool2D", filterHeight=int(taps[0]), filterWidth=int(taps[1]), like=x, **options)
    options |= {"dilationHFactor": int(dilations[0]), "dilationWFactor": int(dilations[1])}
    if g.operator == "CONV_2D":
        weights = g.weights((6, *taps, g.pick(4, 4, 2)), 0)
        bias, more = with_bias(g, 6, x, weights)
        return g(x, weights, bias, kind="Conv2D", **options, **more)
    multiplier = g.pick(1, 2)
    weights = g.weights((1, *taps, 4 * multiplier), 3)
    bias, _ = with_bias(g, 4 * multiplier, x, weights)
    return g(x, weights, bias, kind="DepthwiseConv2D", depthMultiplier=multiplier, **options)


@family(FAMILIES, "CONV_2D MAX_POOL_2D AVERAGE_POOL_2D", "float32 uint8", 2)
def window_along_one_axis(g):
    """SAME pads that axis, and leaves the end of the other unread."""
    x = g.input((2, 6, 8, 4), 1, batch=True)
    height, width = g.pick((3, 1), (1, 3))
    if "POOL" in g.operator:
        return g(x, kind="Pool2D", filterHeight=height, filterWidth=width, like=x, strideH=2, strideW=2)
    weights = g.weights((5, height, width, 4), 0)
    return g(x, weights, g.bias(5, x, weights), kind="Conv2D", strideH=2, strideW=2)


@family(FAMILIES, "CONV_2D MAX_POOL_2D AVERAGE_POOL_2D", "float32", 3)
def leftover_beside_any_width(g):
    """No window reaches the last row."""
    x = g.given(g.values((2, 6, 8, 4), "float32"))
    height, width = g.pick((1, 1), (3, 2), (1, 3))
    options = {"strideH": 2, "strideW": g.pick(3, 2, 1), "padding": g.flag()}
    if "POOL" in g.operator:
        y = g(x, kind="Pool2D", filterHeight=height, filterWidth=width, **options)
    else:
        weights = g.weights((5, height, width, 4), 0)
        y = g(x, weights, g.bias(5, x, weights), kind="Conv2D", **options)
    g.open_width(x, y)
    return y


@family(FAMILIES, "DEPTHWISE_CONV_2D", "float32 int8 uint8", 2)
def one_tap(g):
    g.is_dynamic = True
    multiplier = g.pick(1, 3)
    x = g.input((2, 3, 5, 4), 1, batch=True)
    weights = g.weights((1, 1, 1, 4 * multiplier), 3)
    options = {"strideH": 1, "strideW": 1, "fusedActivationFunction": g.pick(*ACTIVATIONS)}
    bias = g.bias(4 * multiplier, x, weights)
    return g(x, weights, bias, kind="DepthwiseConv2D", depthMultiplier=multiplier, **options)


@family(FAMILIES, "CONV_3D", "float32", 4)
def short_volume(g):
    x = g.input((1, 4, *g.pick((3, 4), (4, 6)), 3), 1, batch=True)
    weights = g.weights((*g.pick((1, 3, 1), (3, 1, 2)), 3, 5))
    return g(x, weights, g.bias(5, x, weights), kind="Conv3D", padding=g.flag(), strideD=2, strideH=3, strideW=3)


@family(FAMILIES, "TRANSPOSE_CONV", WEIGHTED, 4)
def transposed_convolution(g):
    x, options, kernel = g.input((2, 3, 4, 4), 1), window(g), g.pick((3, 3), (2, 2), (4, 1))
    weights, strides, odd = g.weights((5, *kernel, 4), 0), (options["strideH"], options["strideW"]), g.flag()
    sizes = [
        (size - 1) * stride + extent + odd * (stride > 1) if options["padding"] else size * stride - odd * (stride > 1)
        for size, stride, extent in zip((3, 4), strides, kernel, strict=True)
    ]
    bias, more = with_bias(g, 5, x, weights, True)
    return g([2, *sizes, 5], weights, x, *[bias] * bool(bias), kind="TransposeConv", **options, **more)


@family(FAMILIES, "CONV_3D", "float32", 4)
def volume(g):
    x, weights = g.input((1, 4, 7, 8, 3), 1, batch=True), g.weights((2, 3, 2, 3, 5))
    options = window(g) | {"strideD": g.pick(1, 2), "dilationHFactor": g.pick(1, 2)}
    return g(x, weights, with_bias(g, 5, x, weights, True)[0], kind="Conv3D", **options)


@family(FAMILIES, "FULLY_CONNECTED", WEIGHTED, 5)
def dense(g):
    shape = g.pick((3, 19), (2, 3, 19), (1, 3000))
    x, weights = g.input(shape, 1, batch=True), g.weights((7, shape[-1]), 0, 2 / shape[-1] ** 0.5)
    bias, more = with_bias(g, 7, x, weights, True)
    return g(
        x,
        weights,
        bias,
        kind="FullyConnected",
        keepNumDims=g.flag(),
        fusedActivationFunction=g.pick(*ACTIVATIONS),
        **more,
    )


@family(FAMILIES, "BATCH_MATMUL", ALL, 4)
def product(g):
    first, second = g.pick(((2,), (2,)), ((), ()), ((2, 1), (3,)), ((3,), ()))
    left, right = g.flag(), g.flag()
    x, values = g.input((*first, *(3, 19)[:: 1 - 2 * left])), g.values((*second, *(19, 5)[:: 1 - 2 * right]), "float32")
    return g(x, g.pick(g.given, g.constant)(values), kind="BatchMatMul", adjX=left, adjY=right)


@family(FAMILIES, "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED", NARROW, 2)
def narrow_layer(g):
    """The weights may be an odd number, in all and in a row."""
    depth = g.pick(3, 8, 32)
    if g.operator == "FULLY_CONNECTED":
        x, weights = g.input((3, depth), 1, batch=True), g.weights((7, depth), 0)
        bias, more = with_bias(g, 7, x, weights, True)
        return g(x, weights, bias, kind="FullyConnected", **more)
    x, strides = g.input((2, 5, 6, depth), 1), {"strideH": 1, "strideW": 1}
    if g.operator == "DEPTHWISE_CONV_2D":
        weights = g.weights((1, 3, 3, depth), 3)
        return g(x, weights, with_bias(g, depth, x, weights)[0], kind="DepthwiseConv2D", depthMultiplier=1, **strides)
    weights = g.weights((5, 3, 3, depth), 0)
    bias, more = with_bias(g, 5, x, weights)
    if g.operator == "CONV_2D":
        return g(x, weights, bias, kind="Conv2D", **strides, **more)
    return g([2, 5, 6, 5], weights, x, bias, kind="TransposeConv", **strides, **more)


@family(FAMILIES, "BATCH_MATMUL", "hybrid 8x4 hybrid4", 2)
def product_with_weights(g):
    is_transposed, g.slack = g.flag(), HYBRID_SLACK * (g.type == "hybrid")
    weights = g.weights((*g.pick((), (3,)), *(19, 5)[:: 1 - 2 * is_transposed]))
    return g(g.input((3, 4, 19), 1), weights, kind="BatchMatMul", adjY=is_transposed)


@family(FAMILIES, "EMBEDDING_LOOKUP", "float32 int8 hybrid hybrid4 hybrid2", 3)
def embedding(g):
    shape, indices = g.pick((9, 5), (9, 16), (9, 2, 3)), g.given(g.indices(7, 9, False, "int32"), batch=True)
    table = g.weights(shape, None if g.type == "int8" else 0)
    return g(indices, table, like=table)


@family(FAMILIES, "DEQUANTIZE GATHER", "hybrid hybrid4 hybrid2", 3)
def weights_alone(g):
    """As a model has them that is quantized only to be smaller."""
    shape = g.pick((9, 5), (9, 16))
    if g.operator == "DEQUANTIZE":
        weights = g(g.weights(shape, 0), batch=False)
        return g.op("FULLY_CONNECTED", g.input((3, shape[1])), weights, None, kind="FullyConnected")
    table, indices = g.weights(shape), g.given(g.indices(7, 9, False, "int32"))
    rows = g.writer.tensor("rows", [7, shape[1]], "int8", table.scale)
    g.writer.operator("GATHER", [table.index, indices.index], [rows], "Gather")
    g.packed += [(g.writer.stored(rows), None, None)] * bool(g.narrow)
    return g.op("DEQUANTIZE", Value(rows, (7, shape[1])))


@family(FAMILIES, "FULLY_CONNECTED EMBEDDING_LOOKUP", "hybrid4 hybrid2", 2)
def weights_in_blocks(g):
    length = g.pick(32, 16)
    if g.operator == "EMBEDDING_LOOKUP":
        return g(g.given(g.indices(5, 7, False, "int32"), batch=True), g.weights_in_blocks((7, 96), length))
    g.slack = HYBRID_SLACK
    x, weights = g.input((3, 96), 1, batch=True), g.weights_in_blocks((7, 96), length)
    return g(x, weights, g.values(7, "float32"), kind="FullyConnected")


@family(FAMILIES, "MAX_POOL_2D AVERAGE_POOL_2D", ALL, 5)
def pool(g):
    shape, (height, width) = g.pick(
        ((2, 7, 8, 3), (2, 2)), ((2, 7, 8, 3), (3, 2)), ((1, 25, 20, 2), (25, 20)), ((2, 7, 8, 3), (1, 1))
    )
    x, options = g.given(g.values(shape, "float32") + g.pick(0, -3, 5), batch=True), window(g)
    return g(
        x,
        kind="Pool2D",
        filterHeight=height,
        filterWidth=width,
        like=x,
        **options | ({"padding": 1} if height > 9 else {}),
    )


@family(FAMILIES, "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD", f"{ALL} int32", 3)
@family(FAMILIES, "REDUCE_ALL REDUCE_ANY", "bool", 2)
def reduction(g):
    is_product, axes = "PROD" in g.operator, g.pick([1, 2], [-1], [2, 1, 1], [0, 1, 2, 3], 1)
    shape = (2, 2, 2, 2) if is_product else g.pick((2, 3, 5, 7), (1, 40, 50, 2))
    values = g.values(shape, g.dtype, -2)
    x = g.given(values if g.type == "bool" else values + 1, batch=axes != [0, 1, 2, 3])
    return g(x, axes, kind="Reducer", keepDims=g.flag(), like=x if g.operator[-3:] in ("MAX", "MIN") else None)


@family(FAMILIES, "MEAN SUM REDUCE_MAX", "float32 int8", 3)
def reduction_of_sequences(g):
    """Both the batch and the length are dynamic. As in old files, nothing marks a scalar as one."""
    g.is_dynamic = True
    x = g.given(g.values((2, 3, 5), g.dtype) + 1, batch=True)
    y = g(x, g.pick([2], [1], [0, 1, 2]), kind="Reducer", like=x if g.operator == "REDUCE_MAX" else None)
    for value in (x, y):
        stored = g.writer.stored(value.index)
        stored.shapeSignature = [size if size == 5 else -1 for size in value.shape]
        stored.hasRank = False
    return y


@family(FAMILIES, "ARG_MAX ARG_MIN", f"{ALL} int32", 2)
def position(g):
    dtype, x = g.pick("int32", "int64"), g.given(g.random.choice(g.values(5, g.dtype), (3, 5, 19)), batch=True)
    return g(
        x, g.pick(1, -1), kind=g.operator.title().replace("_", ""), outputType=2 if dtype == "int32" else 4, dtype=dtype
    )


@family(FAMILIES, "SOFTMAX", ALL, 6)
@family(FAMILIES, "LOG_SOFTMAX", ALL, 3)
def softmax(g):
    values = g.values(
        g.pick((3, 10), (2, 2, 5), (1, 500), (3, 2)), "float32", g.pick(3, 0.3, 60)
    )  # LiteRT overflows past 511
    x = g.given(values, batch=True)
    if g.operator == "LOG_SOFTMAX":
        return g(x, like=(16 / 256, 255 if g.stored == "uint8" else 127))
    return g(x, kind="Softmax", beta=g.pick(1.0, 1.0, 0.5, 2.0), like=unit_range(g))


@family(FAMILIES, "L2_NORMALIZATION", ALL, 2)
def normalization(g):
    values = g.values((3, 19), "float32")
    values[0] *= g.pick(0, 1e-5, 1)
    return g(g.given(values, batch=True), kind="L2Norm", like=unit_range(g, True))


@family(FAMILIES, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", ALL, 5)
def resize(g):
    x, options = g.input((2, 5, 8, 3), batch=True), g.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    g.slack = 0.01 * (g.operator == "RESIZE_BILINEAR" and g.type == "16x8")  # LiteRT has 10 bits for a position
    return g(
        x,
        g.pick([10, 16], [3, 5], [7, 1], [13, 19], [15, 8]),
        kind=g.operator.title().replace("_", ""),
        like=x,
        **options,
    )


@family(FAMILIES, "DENSIFY", "float32 float16", 3)
def sparse(g):
    def level(size=0, segments=None, indices=None):
        if segments is None:
            return schema.DimensionMetadataT(0, size)
        return schema.DimensionMetadataT(1, 0, 3, schema.Uint8VectorT(segments), 2, schema.Uint16VectorT(indices))

    count, order, blocks, levels = g.pick(
        (5, [0, 1], None, [level(4), level(0, [0, 2, 2, 3, 5], [0, 5, 1, 2, 4])]),
        (3, [0, 1], None, [level(0, [0, 2], [1, 3]), level(0, [0, 1, 3], [4, 0, 2])]),
        (12, [0, 1, 2, 3], [0, 1], [level(2), level(0, [0, 2, 3], [0, 2, 1]), level(2), level(2)]),
    )
    x, packed = g.input((3, 6)), g.plain(g.values(count, g.type))
    stored = g.writer.stored(packed.index)
    stored.shape, stored.sparsity = [4, 6], schema.SparsityParametersT(order, blocks, levels)
    weights = g(packed, dtype=g.type)
    weights = g.op("DEQUANTIZE", weights, dtype="float32") if g.type == "float16" else weights
    return g.op("FULLY_CONNECTED", x, weights, None, kind="FullyConnected")


@family(FAMILIES, "TFLite_Detection_PostProcess", "float32 uint8", 4)
def detection(g):
    """LiteRT's fast form leaves the rows past its count unset, so there all rows are filled."""
    is_regular, classes = g.flag(), g.pick(1, 3)
    options = {
        "max_detections": 5,
        "max_classes_per_detection": 1,
        "detections_per_class": g.pick(2, 100),
        "num_classes": classes,
    }
    options |= {
        "use_regular_nms": bool(is_regular),
        "nms_iou_threshold": 0.3,
        "nms_score_threshold": g.pick(0.1, 0.9) if is_regular else 0.1,
    }
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors = np.c_[g.random.random((37, 2)), g.random.uniform(0.1, 0.5, (37, 2))].astype("f4")
    scores = g.random.random((1, 37, classes + g.flag()), "f4")
    return g(
        g.input((1, 37, 4), 1), g.given(scores), anchors, custom=flexbuffers.Dumps(options), dtype="float32", outputs=4
    )


def state(g, shape, dtype=None, scale=None):
    g.calls = 3
    return g.plain(np.zeros(shape, dtype if g.stored else "f4"), scale if g.stored else None, variable=True)


@family(FAMILIES, "SVDF", "float32 int8 hybrid 8x4 hybrid4", 3)
def svdf(g):
    rank, x = g.pick(1, 2), g.input((2, 7), 1)
    features, memory, time = g.weights((6, 7)), state(g, (2, 6 * 4), "i2", 3e-4), g.values((6, 4), "float32", 0.5)
    bias, g.slack = g.values(6 // rank, "float32", 1), HYBRID_SLACK * (g.type == "hybrid")
    if g.stored:
        time, bias = g.plain(np.rint(time / 3e-4).astype("i2"), 3e-4), g.plain(np.rint(bias / 9e-8).astype("i4"), 9e-8)
    elif g.type == "hybrid":
        time = g.weights((6, 4))
    activation = 1 if g.type == "int8" else g.pick(0, 1, 3, 4)
    return g(x, features, time, g.pick(bias, None), memory, kind="SVDF", rank=rank, fusedActivationFunction=activation)


@family(FAMILIES, "RNN UNIDIRECTIONAL_SEQUENCE_RNN", "float32 hybrid hybrid4", 2)
def recurrent(g):
    options = {"kind": "RNN"} if g.operator == "RNN" else {"kind": "SequenceRNN", "timeMajor": g.flag()}
    x, g.slack = g.input((3, 7) if g.operator == "RNN" else (3, 3, 7), 1), HYBRID_SLACK * (g.type == "hybrid")
    inputs = x, g.weights((5, 7), scale=0.3), g.weights((5, 5), scale=0.3), g.values(5, "float32", 1), state(g, (3, 5))
    return g(*inputs, fusedActivationFunction=g.pick(4, 1, 0), **options)


@family(FAMILIES, "UNIDIRECTIONAL_SEQUENCE_LSTM", "float32 int8 hybrid 8x4 hybrid4", 5)
@family(FAMILIES, "LSTM", "float32", 2)
def lstm(g):
    is_coupled, has_peepholes, is_projected, is_normalized = (g.pick(0, 0, 1) for _ in range(4))
    is_normalized &= g.type != "int8"
    is_projected &= not (has_peepholes and g.type == "int8")  # LiteRT then reads the wrong number of peepholes
    size, g.slack = 4 if is_projected else 5, HYBRID_SLACK * (g.type == "hybrid")
    x = g.input((3, 7) if g.operator == "LSTM" else (3, 3, 7), 1)

    def gates(make, count=4):
        return [None if is_coupled and not gate else make(gate) for gate in range(count)]

    def vector(length, scale, dtype):
        values = g.values(length, "float32", 0.5)
        return g.plain(np.rint(values / scale).astype(dtype), scale) if g.stored else g.constant(values)

    own = gates(lambda _: g.weights((5, 7), scale=0.3))
    inputs = [x, *own, *gates(lambda _: g.weights((5, size), scale=0.3))]
    peephole = (lambda _: g.weights((5,))) if g.type == "hybrid" else (lambda _: vector(5, 1e-4, "i2"))
    inputs += gates(peephole, 3) if has_peepholes else [None] * 3
    inputs += gates(lambda gate: vector(5, g.stored and x.scale * own[gate].scale, "i4"))
    projection = g.weights((size, 5)) if is_projected else None
    inputs += [
        projection,
        vector(size, g.stored and projection.scale / 128, "i4") if is_projected and g.flag() else None,
    ]
    inputs += [state(g, (3, size), "i1", 1 / 128), state(g, (3, 5), "i2", 2.0 ** g.pick(-12, -11, -13))]
    inputs += gates(lambda _: vector(5, 1, None)) if is_normalized else [None] * 4
    between = [g.plain(np.zeros(0, "i1"), 1 / 128, variable=True) for _ in range(5 * bool(g.stored))]
    for each in between:
        g.writer.stored(each.index).isVariable = False
    options = (
        {"kind": "LSTM"} if g.operator == "LSTM" else {"kind": "UnidirectionalSequenceLSTM", "timeMajor": g.flag()}
    )
    options |= {
        "cellClip": g.pick(0, 10, 0.6),
        "projClip": g.pick(0, 0.4),
        "fusedActivationFunction": 4 if g.type == "int8" else g.pick(4, 4, 1),
    }
    return g(*inputs, between=between, like=(1 / 128, 0), **options)


@family(FAMILIES, "ASSIGN_VARIABLE", "float32 int8 int32", 2)
def resource_variable(g):
    """A window of the last inputs, as streaming models keep."""
    x, g.calls = g.input((2, 5), -9), 3
    first = g.values((2, 5), g.dtype, -9)
    handle = g.writer.tensor("handle", [], "resource")
    g.writer.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    g.writer.operator("VAR_HANDLE", [], [handle], "VarHandle", sharedName="window", container="")
    earlier = g.op("READ_VARIABLE", Value(handle, ()), like=x)
    g.writer.operator("ASSIGN_VARIABLE", [handle, x.index], [])
    joined = g.op("CONCATENATION", earlier, x, kind="Concatenation", axis=1, like=x)

    def add_initializer():
        handle = g.writer.tensor("handle", [], "resource")
        g.writer.operator("VAR_HANDLE", [], [handle], "VarHandle", sharedName="window", container="")
        g.writer.operator("ASSIGN_VARIABLE", [handle, g.constant(first, x).index], [])
        g.writer.end_graph([], [], name="NoOp")

    g.add_subgraphs = add_initializer
    return joined


@family(FAMILIES, "ASSIGN_VARIABLE", "float32", 2)
def delay_line(g):
    """Two variables that start alike. The first is given the input or a constant, and the second the first."""
    x, g.calls = g.input((2, 5)), 4

    def handle(name):
        index = g.writer.tensor(name, [], "resource")
        g.writer.operator("VAR_HANDLE", [], [index], "VarHandle", sharedName=name, container="")
        return Value(index, ())

    def add_initializer():
        for name in "ab":
            g.writer.operator("ASSIGN_VARIABLE", [handle(name).index, g.constant(np.ones((2, 5), "f4")).index], [])
        g.writer.end_graph([], [], name="NoOp")

    g.add_subgraphs = add_initializer
    g.writer.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handles = [handle(name) for name in "ab"]
    earlier = [g.op("READ_VARIABLE", each) for each in handles]
    for each, value in zip(handles, [g.pick(x, g.constant(g.values((2, 5), g.dtype))), earlier[0]], strict=True):
        g.writer.operator("ASSIGN_VARIABLE", [each.index, value.index], [])
    return g.op("CONCATENATION", x, *earlier, kind="Concatenation", axis=1)


@family(FAMILIES, "WHILE", "float32 int32", 2)
def loop(g):
    """It carries a count and two tensors, whose memory IREE may share."""
    g.is_dynamic, g.calls = g.flag(), 2

    def carried(name):
        parts = [g.writer.tensor(f"{name} {size}", [-1 if g.is_dynamic else 3, size], g.dtype) for size in (5, 37)]
        return [g.writer.tensor(f"{name} count", [], "int32"), *parts]

    def add_subgraphs():
        before, more = carried("tested"), g.writer.tensor("more", [], "bool")
        g.writer.operator("LESS", [before[0], g.constant(4).index], [more])
        g.writer.end_graph(before, [more], name="condition")
        before, after = carried("before"), carried("after")
        for old, added, new in zip(before, [g.constant(1).index, *before[1:]], after, strict=True):
            g.writer.operator("ADD", [old, added], [new], "Add")
        g.writer.end_graph(before, after, name="body")

    g.add_subgraphs = add_subgraphs
    inputs = [g.given(np.int32(1)), g.input((3, 5), -9, batch=True), g.input((3, 37), -9, batch=True)]
    outputs = carried("last")
    g.writer.operator("WHILE", [x.index for x in inputs], outputs, "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    g.made += [(f"y{index}", index) for index in outputs]
    return [Value(index, x.shape) for index, x in zip(outputs, inputs, strict=True)]


@family(FAMILIES, "CONV_2D", ALL, 2)
def small_network(g):
    """Layers that IREE fuses."""
    x, weights = g.input((1, 9, 9, 3), 1, batch=True), g.weights((5, 3, 3, 3), 0)
    bias, more = with_bias(g, 5, x, weights)
    features = g(x, weights, bias, kind="Conv2D", strideH=1, strideW=1, **more)
    options = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2, "fusedActivationFunction": 1}
    pooled = g.op("MAX_POOL_2D", features, kind="Pool2D", like=features, **options)
    return g.op("PAD", pooled, [[0, 0], [1, 0], [0, 2], [0, 0]], like=features)


@family(FAMILIES, "RESHAPE", "float32 int8", 2)
def flatten(g):
    """As Keras writes it for a dynamic batch."""
    g.is_dynamic = True
    x, plain = g.input((3, 2, 5), batch=True), {"dtype": "int32", "batch": False}
    sizes = g.op("SHAPE", x, kind="Shape", outType=2, **plain)
    batch = g.op("STRIDED_SLICE", sizes, [0], [1], [1], kind="StridedSlice", shrinkAxisMask=1, **plain)
    return g(x, g.op("PACK", batch, 10, kind="Pack", valuesCount=2, **plain), like=x)


@family(FAMILIES, "FULLY_CONNECTED", "hybrid")
def old_hybrid(g):
    """Early converters marked signed weights as uint8."""
    g.slack = HYBRID_SLACK
    x, weights = g.input((3, 19), 1), g.values((7, 19), "uint8")
    weights[weights == 128] = 129  # no converter writes -128, which LiteRT's kernel for x86 gets wrong
    return g(x, g.plain(weights, 0.004), None, kind="FullyConnected")


@family(FAMILIES, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "float32", 2)
def upsampling(g):
    """As Keras writes it."""
    x, plain = g.input((2, 3, 5, 2), batch=True), {"dtype": "int32", "batch": False}
    sizes = g.op("SHAPE", x, kind="Shape", outType=2, **plain)
    image = g.op("STRIDED_SLICE", sizes, [1], [3], [1], kind="StridedSlice", **plain)
    return g(x, g.op("MUL", image, [2, 2], kind="Mul", **plain), kind=g.operator.title().replace("_", ""))


@family(FAMILIES, "SUM MEAN REDUCE_MAX", "float32", 2)
def computed_axes(g):
    """None, or all as TensorFlow counts them."""
    x, plain = g.input((3, 5)), {"dtype": "int32", "batch": False}
    axes = g.op("RANGE", 0, g.op("RANK", x, **plain), 1, **plain) if g.flag() else np.zeros(0, "i4")
    return g(x, axes, kind="Reducer")


@family(FAMILIES, "SOFTMAX", "int8", 2)
def finer_softmax(g):
    x = g.input(g.pick((3, 10), (2, 2)), batch=True)
    g.stored = g.stored and "int16"
    return g(x, kind="Softmax", beta=1.0, like=(1 / 65536, -32768))


@family(FAMILIES, "RESIZE_BILINEAR", ALL, 4)
def large_resize(g):
    shape, size = g.pick(
        ((1, 1, 1, 3), [9, 9]), ((1, 33, 31, 1), [257, 100]), ((2, 97, 1, 2), [2, 5]), ((1, 70, 3, 1), [1, 2])
    )
    x, options = g.input(shape, batch=True), g.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    g.slack = 0.01 * (g.type == "16x8")
    return g(x, size, kind="ResizeBilinear", like=x, **options)
