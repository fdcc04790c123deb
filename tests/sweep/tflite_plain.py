"""TFLite operators that work on each element alone, or that move elements."""

import numpy as np

from sweep.drawing import family
from sweep.tflite_models import FAMILIES, Value

ALL = "float32 int8 uint8 16x8"
ACTIVATIONS = (0, 1, 2, 3)  # none, ReLU, from -1 to 1, ReLU6


def unit_range(g, is_signed=False):
    """The quantization that LiteRT demands of an output from 0, or -1, to 1."""
    if g.stored == "int16":
        return 1 / 32768, 0
    offset = 128 * (g.stored == "uint8")
    return (1 / 128, offset) if is_signed else (1 / 256, offset - 128)


@family(FAMILIES, "ABS CEIL ELU EXP FLOOR HARD_SWISH NEG ROUND SIGN SQUARE ZEROS_LIKE", ALL)
@family(FAMILIES, "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1", ALL, 2)
@family(FAMILIES, "ABS NEG SIGN", "int32")
def function(g):
    return g(g.input((3, 37), 1.5 if g.operator == "EXP" else g.pick(3, 0.5, 30), batch=True))


@family(FAMILIES, "LOG RSQRT SQRT", ALL, 2)
def positive_function(g):
    return g(g.given(g.values((3, 37), "float32", g.pick(3, 100), True) + np.float32(2), batch=True))


@family(FAMILIES, "SIN COS", "float32")
def angle(g):
    return g(g.given(np.float32([0, 1, -3, 100, 12345.678, -3e7, 1e10, 1e30, 1e-5])))


@family(FAMILIES, "EXP LOG TANH LOGISTIC ELU SQRT RSQRT ROUND FLOOR CEIL SIGN ABS", "float32")
def hard_values(g):
    return g(g.given(np.float32([0, 1e-4, -1e-4, 20, -20, 88, -88, 100, -100, 1e30, -1e30, 8388609, np.inf, -np.inf])))


@family(FAMILIES, "LOGISTIC TANH", ALL, 3)
def saturating(g):
    return g(g.input((3, 37), g.pick(1, 3, 20), batch=True), like=unit_range(g, g.operator == "TANH"))


@family(FAMILIES, "GELU LEAKY_RELU", ALL, 2)
def activation(g):
    options = (
        {"kind": "Gelu", "approximate": g.flag()}
        if g.operator == "GELU"
        else {"kind": "LeakyRelu", "alpha": g.pick(0.2, 1.5, -0.3)}
    )
    return g(g.input((3, 37), batch=True), **options)


@family(FAMILIES, "PRELU", ALL, 2)
def parametric(g):
    return g(g.input((2, 3, 5, 7), batch=True), g.weights(g.pick((1, 1, 7), (3, 5, 7), (1,)), scale=0.7))


def pair(g, scale=3.0, like=False):
    first, second = g.broadcast_shapes()
    x = g.input(first, scale, batch=first == second)
    values, like = g.values(second, g.dtype, scale), x if like else None
    return x, g.given(values, like, first == second) if g.pick(1, 1, 0) else g.constant(values, like)


@family(FAMILIES, "ADD SUB MUL", f"{ALL} int32 int64", 4)
def arithmetic(g):
    more = {} if g.operator == "MUL" else {"potScaleInt16": False}
    return g(
        *pair(g, -3 if "float" in g.dtype else -999),
        kind=g.operator.title(),
        fusedActivationFunction=g.pick(*ACTIVATIONS),
        **more,
    )


@family(FAMILIES, "DIV FLOOR_DIV FLOOR_MOD", f"{ALL} int32", 3)
def division(g):
    first, second = g.broadcast_shapes()
    divisor = g.values(second, g.dtype, -5)
    divisor[abs(divisor) < 1] = -3
    options = {"kind": "Div", "fusedActivationFunction": g.pick(*ACTIVATIONS)} if g.operator == "DIV" else {}
    if g.operator != "DIV" and g.stored:
        raise ValueError("LiteRT ignores the scales")
    return g(g.input(first, -30), g.pick(g.given, g.constant)(divisor), **options)


@family(FAMILIES, "DIV FLOOR_DIV FLOOR_MOD", "int32", 3)
def division_of_rows(g):
    options = {"kind": "Div"} if g.operator == "DIV" else {}
    shape, g.is_dynamic = g.pick((5, 3), (5,), (3, 37)), True
    return g(g.input(shape, -999, batch=True), g.input(shape, -99, positive=True, batch=True), **options)


@family(FAMILIES, "POW", "float32 int32", 3)
def power(g):
    exponent = np.array(g.pick([0, 1, 2, 3, 4, 5, 0], [2], [4], [1.5 if "float" in g.type else 3]), g.dtype)
    return g(g.input((3, 7), -5), g.pick(g.given, g.constant)(exponent))


@family(FAMILIES, "ATAN2", "float32", 2)
def angle_of_point(g):
    return g(g.input((3, 37), 1), g.input((3, 37), 1))


@family(FAMILIES, "MAXIMUM MINIMUM", f"{ALL} int32")
def extreme(g):
    inputs = pair(g, like=True)
    return g(*inputs, like=inputs[0])


@family(FAMILIES, "SQUARED_DIFFERENCE", f"{ALL} int32", 2)
@family(FAMILIES, "BITWISE_XOR", "int32")
def binary(g):
    return g(*pair(g, -9))


@family(FAMILIES, "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", f"{ALL} int32")
@family(FAMILIES, "LOGICAL_AND LOGICAL_OR EQUAL", "bool")
def comparison(g):
    return g(*pair(g, -3, like="EQUAL" in g.operator or g.flag()), dtype="bool")


@family(FAMILIES, "LOGICAL_NOT", "bool")
def negation(g):
    return g(g.input((3, 7), batch=True))


@family(FAMILIES, "ADD_N", "float32 int32")
def several(g):
    return g(*(g.input((3, 7), -99, batch=True) for _ in range(3)))


@family(FAMILIES, "SELECT SELECT_V2", f"{ALL} int32", 2)
def select(g):
    shape = g.pick((3, 3), (3,))
    x = g.input((3, 3))
    return g(g.input(shape, dtype="bool"), x, g.input((3, 3) if g.operator == "SELECT" else shape, like=x), like=x)


@family(FAMILIES, "CAST", "float32 int32 int64 int16 bool uint32")
def cast(g):
    """Through uint8 and int8, and into each type."""
    values = g.values((3, 7), g.dtype, -120 if g.type == "float32" else 3)
    x = g.given(abs(values).clip(0, 127) * np.float32(1.99) if g.type == "float32" else values)
    signed, unsigned = (
        g(g.given(values.clip(-127, 127)) if g.type == "float32" else x, dtype="int8"),
        g(x, dtype="uint8"),
    )
    return [
        g(each, dtype=dtype)
        for each in (x, signed, unsigned)
        for dtype in ("float32", "int32", "int64", "bool")
        if (each, dtype) != (x, g.type)
    ]


CAST_TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 float16 float32 float64"


@family(FAMILIES, "CAST", CAST_TYPES)
def every_cast(g):
    """Into each type, with values that are beyond it."""
    dtype, g.stored = g.type, None
    values = g.values(37, dtype, 300)
    if "float" in dtype:
        with np.errstate(over="ignore"):
            values[:12] = [np.nan, np.inf, -np.inf, 127.5, -128.5, 255.9, -0.9, 65504, 2.0**31, -3e9, 2.0**32, 1e19]
    x = g.given(values)
    outputs = [g.writer.tensor(f"as {each}", [37], each) for each in CAST_TYPES.split()]
    for output in outputs:
        g.writer.operator("CAST", [x.index], [output])
    g.made += [(f"y{index}", index) for index in outputs]
    return [Value(index, x.shape) for index in outputs]


@family(FAMILIES, "CAST", "float32 int64")
def cast_through_bfloat16(g):
    """The rounding in the middle must not be skipped."""
    x = g.given(g.values(37, g.type, 300))
    middle = g.writer.tensor("middle", [37], "bfloat16")
    g.writer.operator("CAST", [x.index], [middle])
    outputs = [g.writer.tensor(f"as {each}", [37], each) for each in CAST_TYPES.split()]
    for output in outputs:
        g.writer.operator("CAST", [middle], [output])
    g.made += [(f"y{index}", index) for index in outputs]
    return [Value(index, x.shape) for index in outputs]


@family(FAMILIES, "TOPK_V2", f"{ALL} int32 int64", 3)
def top(g):
    """With many ties."""
    shape = g.pick((19,), (3, 19), (2, 3, 5))
    x = g.given(g.random.choice(g.values(5, g.dtype), shape), batch=len(shape) > 1)
    count, is_computed = g.pick(1, 3, shape[-1]), g.pick(0, 0, 1)
    k = (g.given if is_computed else g.constant)(np.array(count, g.pick("int32", "int32", "int16")))
    sizes = [-1 if g.has_batch and not axis else size for axis, size in enumerate(shape[:-1])]
    sizes.append(-1 if is_computed else count)
    values = g.writer.tensor("values", sizes, g.stored or g.dtype, x.scale, x.zero_point)
    indices = g.writer.tensor("indices", sizes, g.pick("int32", "int16"))
    g.writer.operator(g.operator, [x.index, k.index], [values, indices], "TopKV2")
    g.made += [("values", values), ("indices", indices)]
    return [Value(values, ()), Value(indices, ())]


@family(FAMILIES, "DYNAMIC_UPDATE_SLICE", "float32 int8 int32 bool", 2)
def update(g):
    """A start that is out of range is moved back."""
    x = g.input((3, 5, 7), batch=True)
    starts = np.array(g.pick([0, 2, 1], [-4, 9, 3]), g.pick("int32", "int64"))
    return g(x, g.input(g.pick((2, 1, 7), (1, 3, 2)), like=x), g.pick(g.given, g.constant)(starts), like=x)


@family(FAMILIES, "QUANTIZE", "int8 uint8 16x8", 5)
def quantize(g):
    """From a float or an integer, out of range, to each type."""
    stored, source = g.stored, g.pick(None, "int8", "uint8", "int16", None)
    g.stored = stored and source
    x = g.input((3, 37), batch=True)
    g.stored = stored
    return g.op(g.operator if stored else "NEG", x, like=(3e-4, 0) if stored == "int16" else (0.03125, 3))


@family(FAMILIES, "DEQUANTIZE", "int8 uint8 16x8")
def dequantize(g):
    return g.op(g.operator if g.stored else "NEG", g.input((3, 37), batch=True), dtype="float32")


@family(FAMILIES, "FAKE_QUANT", "float32", 2)
def fake_quantize(g):
    return g(g.input((3, 37), batch=True), kind="FakeQuant", min=-2.1, max=g.pick(3.3, 6.0), numBits=g.pick(8, 4))


@family(FAMILIES, "BUCKETIZE", "float32 int32")
def buckets(g):
    return g(g.input((3, 7), -3), kind="Bucketize", boundaries=[-1.0, 0.0, 0.5, 2.0], dtype="int32")


@family(FAMILIES, "RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE TILE REVERSE_V2 BROADCAST_TO SLICE", f"{ALL} int32 bool")
def move(g):
    argument = {
        "RESHAPE": g.pick([-1, 5], [6, 5, 1]),
        "EXPAND_DIMS": g.pick(1, -1, [2]),
        "TRANSPOSE": g.pick([0, 3, 1, 2], [3, 2, 1, 0]),
        "TILE": g.pick([1, 2, 1, 3], [2, 1, 1, 1]),
        "REVERSE_V2": g.pick([2], [-1], [2, 3]),
        "BROADCAST_TO": g.pick([2, 4, 3, 5], [2, 2, 1, 3, 5]),
    }.get(g.operator)
    x = g.input((2, 1, 3, 5), batch=g.operator in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "REVERSE_V2"))
    if g.operator == "SQUEEZE":
        return g(x, kind="Squeeze", squeezeDims=g.pick([1], [-3]), like=x)
    return g(
        x, *([[0, 0, 1, 1], g.pick([2, 1, 2, 3], [-1, -1, 1, -1])] if g.operator == "SLICE" else [argument]), like=x
    )


@family(FAMILIES, "SQUEEZE EXPAND_DIMS", "float32 int8")
def move_of_sequences(g):
    """Both the batch and the length are dynamic."""
    g.is_dynamic = True
    x = g.input((2, 1, 3, 5), batch=True)
    if g.operator == "SQUEEZE":
        y = g(x, kind="Squeeze", squeezeDims=g.pick([1], [-3]), like=x)
    else:
        y = g(x, g.pick(1, -5), like=x)
    for value in (x, y):
        if len(value.shape) > 1:
            g.writer.stored(value.index).shapeSignature = [-1 if size in (2, 3) else size for size in value.shape]
    return y


@family(FAMILIES, "STRIDED_SLICE", "float32 int8 uint8", 5)
def strided_slice(g):
    *parts, options = g.pick(
        ([0, 1, 0], [3, 4, 19], [1, 1, 2], {}),
        ([0, -4, 2], [0, -1, 100], [1, 2, 3], {"beginMask": 1, "endMask": 1}),
        ([0, 0, 0], [0, 0, 0], [1, -1, -1], {"beginMask": 7, "endMask": 7}),
        ([2, 4, 17], [0, -100, 3], [-1, -2, -5], {}),
        ([0, -1, 0], [3, 0, 19], [1, 1, 1], {"shrinkAxisMask": 2}),
        ([0, 1], [0, 9], [1, 2], {"ellipsisMask": 1}),
        ([0, 0, 1], [2, 0, 4], [1, 1, 1], {"newAxisMask": 2}),
        ([1], [3], [1], {}),
        ([1, 1, 2], [2, 3, 5], [1, 1, 1], {"offset": True}),
        ([0, 3, 0], [3, 4, 0], [2, 1, -2], {"shrinkAxisMask": 2, "beginMask": 4, "endMask": 4}),
        ([0, 0, 0], [0, 0, 0], [1, 1, -1], {"beginMask": 7, "endMask": 7}),
    )
    x = g.input((3, 5, 19), batch=options.get("beginMask", 0) & 1)
    return g(x, *parts, kind="StridedSlice", like=x, **options)


@family(FAMILIES, "CONCATENATION", f"{ALL} int32", 3)
def concatenation(g):
    axis, x = g.pick(1, -1, 0), g.input((3, 3, 3), batch=True)
    like = None if g.type == "uint8" and g.flag() else x
    return g(x, g.input((3, 3, 3), 5, like=like, batch=True), kind="Concatenation", axis=axis, like=like)


@family(FAMILIES, "PACK UNPACK SPLIT SPLIT_V", f"{ALL} int32", 2)
def parts(g):
    axis = g.pick(1, -1, 0)
    x = g.input((3, 3, 3) if "PACK" in g.operator else (6, 6, 6), batch=axis != 0)
    if g.operator == "PACK":
        return g(x, g.input((3, 3, 3), like=x, batch=axis != 0), kind="Pack", valuesCount=2, axis=axis, like=x)
    if g.operator == "UNPACK":
        return g(x, kind="Unpack", num=3, axis=axis, like=x, outputs=3)
    inputs = (axis, x) if g.operator == "SPLIT" else (x, g.pick([1, 3, 2], [2, -1, 1]), axis)
    return g(*inputs, kind=g.operator.title().replace("_", ""), numSplits=3, like=x, outputs=3)


@family(FAMILIES, "PAD PADV2 MIRROR_PAD", f"{ALL} int32", 2)
def pad(g):
    x = g.given(g.values((2, 3, 5, 3), g.dtype, -3) + 2, batch=True)
    pads = np.array(
        g.pick([[0, 0], [1, 1], [1, 1], [0, 0]], [[0, 0], [2, 0], [1, 3], [0, 1]]), g.pick("i4", "i4", "i8")
    )
    more = [g.constant(np.array(2, g.dtype), x)] * (g.operator == "PADV2")
    return g(x, pads, *more, like=x, **{"kind": "MirrorPad", "mode": g.flag()} if "MIRROR" in g.operator else {})


@family(FAMILIES, "MIRROR_PAD", "float32 int8", 2)
def mirror_of_any_width(g):
    x = g.input((2, 3, 5, 3))
    y = g(x, [[0, 0], [2, 0], [1, 3], [0, 0]], kind="MirrorPad", mode=g.flag(), like=x)
    g.open_width(x, y)
    return y


@family(FAMILIES, "GATHER", f"{ALL} int32", 3)
def gather(g):
    shape, axis, batch = g.pick(((7,), 0, 0), ((2, 19), 1, 0), ((), -1, 0), ((3, 2), 1, 1), ((3, 5), 2, 1))
    x, indices = g.input((3, 3, 3)), g.indices(shape, 3, False, g.pick("int32", "int32", "int64"))
    return g(x, g.pick(g.given, g.constant)(indices), kind="Gather", axis=axis, batchDims=batch, like=x)


@family(FAMILIES, "GATHER_ND", f"{ALL} int32")
def gather_points(g):
    x = g.input((3, 3, 3))
    return g(x, g.given(g.indices(g.pick((2, 3), (5, 1), (2, 2, 2)), 3, False, "int32")), like=x)


@family(FAMILIES, "SCATTER_ND SPARSE_TO_DENSE", "float32 int32", 3)
def scatter(g):
    indices = g.pick(g.given, g.constant)(
        np.int32([[0, 1], [2, 0], [0, 1] if "ND" in g.operator and g.flag() else [3, 2]])
    )
    if g.operator == "SCATTER_ND":
        return g(indices, g.input((3, 5), -9), [4, 3, 5])
    return g(indices, [4, 3], g.input(g.pick((3,), ()), -9), np.array(7, g.dtype), kind="SparseToDense")


@family(FAMILIES, "ONE_HOT", "float32 int32", 3)
def one_hot(g):
    return g(
        g.given(g.indices((2, 3), 7, dtype="int32")),
        5,
        np.array(3, g.dtype),
        np.array(-1, g.dtype),
        kind="OneHot",
        axis=g.pick(-1, 0, 1),
    )


@family(FAMILIES, "FILL SHAPE RANK", "float32", 2)
def from_shape(g):
    if g.operator == "FILL":
        return g([2, 3], g.input(()))
    x = g.input((2, 3, 5), batch=True)
    return g(x, dtype="int32", batch=False, **{"kind": "Shape", "outType": 2} if g.operator == "SHAPE" else {})


@family(FAMILIES, "DEPTH_TO_SPACE SPACE_TO_DEPTH SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", ALL)
def blocks(g):
    x = g.given(g.values((4, 4, 6, 8), g.dtype) + 2, batch="DEPTH" in g.operator)
    if "DEPTH" in g.operator:
        return g(x, kind=g.operator.title().replace("_", ""), blockSize=2, like=x)
    return g(x, [2, 2], g.pick([[0, 0], [0, 0]], [[1, 1], [0, 2]]), like=x)


@family(FAMILIES, "RFFT2D REAL IMAG", "float32")
def fourier(g):
    spectrum = g.op("RFFT2D", g.input((2, 4, 8)), [4, 8], dtype="complex64")
    return g.op("IMAG" if g.operator == "IMAG" else "REAL", spectrum)


@family(FAMILIES, "COMPLEX_ABS CAST", "float32")
def from_spectrum(g):
    return g(g.op("RFFT2D", g.input((2, 4, 8)), [4, 8], dtype="complex64"))


@family(FAMILIES, "STRIDED_SLICE", "float32 int8", 3)
def view_then_gather(g):
    """A gather from a strided view."""
    x = g.input((3, 9, 6))
    view = g(x, [0, 1, 1], [3, 8, 5], [1, g.pick(1, 2), 1], kind="StridedSlice", like=x)
    return g.pick(
        lambda: g.op("REVERSE_V2", view, [1], like=x),
        lambda: g.op("GATHER", view, g.given(g.indices(19, 3, False, "int32")), kind="Gather", axis=1, like=x),
        lambda: g.op("MIRROR_PAD", view, [[0, 0], [1, 2], [2, 1]], kind="MirrorPad", like=x),
    )()


@family(FAMILIES, "PAD SPACE_TO_BATCH_ND SCATTER_ND BITWISE_XOR", "uint8")
def plain_bytes(g):
    """Without a scale, as an image is."""
    g.stored, g.dtype = None, "uint8"
    arguments = {
        "PAD": lambda x: (x, [[0, 0], [1, 1], [0, 2], [0, 0]]),
        "SPACE_TO_BATCH_ND": lambda x: (x, [2, 2], [[1, 1], [0, 2]]),
        "SCATTER_ND": lambda x: ([[2]], x, [3, 4, 6, 2]),
        "BITWISE_XOR": lambda x: (x, g.input((2,))),
    }
    return g(*arguments[g.operator](g.input((1, 4, 6, 2))))
