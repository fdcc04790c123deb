"""ONNX operators that work on each element alone."""

import numpy as np
from onnx import helper

from boardrun.tensors.arrays import numpy_dtype
from sweep.drawing import family
from sweep.onnx_models import FAMILIES, NEWEST

FLOATS = "float32 float16"
BYTES = "int8 uint8"
NUMBERS = f"{FLOATS} {BYTES} int32 int64 uint32"
CAST_TYPES = f"{NUMBERS} bool int16 uint16 uint64 float64 bfloat16"
HARD = [0, -0.0, 1e-4, -1e-4, 1, -1, 0.999, 20, -20, 50, -50, 88, -88, 100, -100, 1e4, -1e4, np.inf, -np.inf, np.nan]


def hard_floats(g, *more):
    with np.errstate(over="ignore"):
        return np.concatenate([np.array([*HARD, *more], g.type), g.values(17, g.type)])


@family(FAMILIES, "Acos Acosh Asin Asinh Atan Atanh Ceil Cosh Erf Exp Floor HardSwish Log Mish", FLOATS)
@family(FAMILIES, "Reciprocal Round Sigmoid Sinh Softplus Softsign Sqrt Tanh IsNaN Swish", FLOATS)
def function(g):
    return g(g.given(hard_floats(g, 1e30, -1e30, 3e9, 1e-30, 0.49999997, 8388609)))


@family(FAMILIES, "Sin Cos Tan", FLOATS)
def angle(g):
    return g(g.given(hard_floats(g, 1e10, -3e7, 12345.678, 1e30)))


@family(FAMILIES, "Abs Neg Sign Relu Identity", f"{NUMBERS} float64")
@family(FAMILIES, "BitwiseNot", f"{BYTES} int32")
@family(FAMILIES, "Not", "bool")
def plain(g):
    return g(g.input(g.shape()))


@family(FAMILIES, "Celu Elu LeakyRelu ThresholdedRelu Selu HardSigmoid Shrink Gelu IsInf", FLOATS, 2)
def activation(g):
    options = {
        "Selu": {"alpha": 1.5, "gamma": 2.0},
        "HardSigmoid": {"alpha": 0.3, "beta": 0.6},
        "Shrink": {"bias": 0.5, "lambd": 1.5},
        "Gelu": {"approximate": "tanh"},
        "IsInf": {g.pick("detect_negative", "detect_positive"): 0},
    }.get(g.operator, {"alpha": 1.7})
    values = hard_floats(g)
    return g(g.given(values if g.operator == "IsInf" else values[np.isfinite(values)]), **g.pick({}, options))


@family(FAMILIES, "Add Sub Mul Equal Greater GreaterOrEqual Less LessOrEqual", NUMBERS)
@family(FAMILIES, "And Or Xor Equal", "bool")
@family(FAMILIES, "BitwiseAnd BitwiseOr BitwiseXor", f"{BYTES} int32")
def binary(g):
    first, second = g.broadcast_shapes()
    return g(g.input(first), g.pick(g.input, g.input, g.weights)(second, 3.0))


@family(FAMILIES, "Div Mod", f"{NUMBERS} uint16 uint64 float64", 2)
def division(g):
    first, second = g.broadcast_shapes()
    divisor = g.values(second, g.type, -200 if "int" in g.type and g.flag() else 3)
    divisor[(divisor == 0) | (divisor == -1)] = 7
    fmod = None if g.operator == "Div" else 1 if "float" in g.type else g.flag() * (g.type[-2:] != "64")
    return g(g.input(first, g.pick(3, 1000)), g.given(divisor) if g.flag() else divisor, fmod=fmod)


@family(FAMILIES, "Pow", f"{FLOATS} int32 int64", 6)
def power(g):
    base = g.values((3, 9), g.type, -6)
    exponent = g.pick(np.array([0, 1, 2, 3, 4, 5, 2, 0, 1]), np.array(2), np.array(3), np.array(4))
    dtype = g.pick(g.type, g.type, "float32", "int32")
    if "float" in dtype and "float" in g.type:
        exponent = g.pick(exponent, exponent, np.array([0.5, -1, -2, 1.5, 0, -3, -0.5, 7, 1]), np.array(0.5))
    exponent = exponent.astype(dtype)
    return g(g.given(base), g.given(exponent) if g.flag() else exponent)


@family(FAMILIES, "Max Min", NUMBERS)
@family(FAMILIES, "Sum Mean", FLOATS, 2)
def variadic(g):
    return g(*map(g.input, g.pick([(2, 5), (5,), (3, 1, 1)], [(7,)], [(37,), (37,)])))


@family(FAMILIES, "Max Min Equal Less GreaterOrEqual LessOrEqual", "float32")
def not_a_number(g):
    return g(g.given(hard_floats(g)), g.given(np.roll(hard_floats(g), 1)))


@family(FAMILIES, "BitShift", "uint8 uint32 uint64", 2)
def shift(g):
    return g(g.input((3, 7)), g.input((7,), -7), direction=g.pick("LEFT", "RIGHT"))


@family(FAMILIES, "Where", f"{NUMBERS} bool")
def where(g):
    first, second = g.broadcast_shapes()
    return g(g.input(g.pick(first, second), dtype="bool"), g.input(first), g.input(second))


@family(FAMILIES, "Clip", NUMBERS, 3)
def clip(g):
    bounds = np.sort(g.values(2, g.type))[:: g.pick(1, 1, 1, -1)]
    low, high = (
        g.either(bound) if is_given else None
        for bound, is_given in zip(bounds, g.pick((1, 1), (1, 0), (0, 1)), strict=True)
    )
    return g(g.input(g.shape()), low, high)


@family(FAMILIES, "PRelu", f"{FLOATS} int32", 2)
def parametric(g):
    return g(g.input((2, 3, 5, 3), -9), g.weights(g.pick((3,), (3, 1, 1), (1,), (2, 3, 5, 3)), -3))


@family(FAMILIES, "Cast CastLike", f"{NUMBERS} bool int16 uint16 uint64 float64")
def cast(g):
    """Into each type. A float is kept within that type's range, since ONNX defines nothing outside it."""
    outputs = []
    for dtype in f"{NUMBERS} bool uint16 uint64 float64".split()[:: 1 if g.operator == "Cast" else 5]:
        values = g.values(11, g.type)
        if "float" in g.type and "int" in dtype:
            highest = min(np.iinfo(dtype).max * 0.99, 6e4 if g.type == "float16" else np.inf)
            values[-1], values = highest, np.abs(values) if dtype.startswith("u") else values
            values[-1] = highest
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        outputs.append(g(g.given(values), to=to) if g.operator == "Cast" else g(g.given(values), np.zeros(1, dtype)))
    return outputs


@family(FAMILIES, "Cast CastLike", CAST_TYPES)
def cast_to_every_type(g):
    """Integers wrap. onnxruntime takes and gives no bfloat16, so that comes from float32, and goes back to it."""

    def cast(x, dtype):
        return g.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype)))

    g.opset = NEWEST
    stored = g.type.replace("bfloat16", "float32")
    outputs = []
    for dtype in CAST_TYPES.split():
        values = g.values((2, 19), g.type, 30).astype(stored)  # onnxruntime skips some roundings between casts
        if "float" in g.type and "int" in dtype:
            values = np.clip(values, max(np.iinfo(dtype).min, -120), 120)
        x = cast(g.given(values), g.type)
        y = cast(x, dtype) if g.operator == "Cast" else g(x, cast(np.zeros(1, "f4"), dtype))
        outputs.append(cast(y, "float32") if dtype == "bfloat16" else y)
    return outputs


@family(FAMILIES, "Dropout", FLOATS, 2)
def dropout(g):
    return g(g.input(g.shape()), g.pick(None, np.float32(0.3)), outputs=g.pick(1, 2) if g.opset > 11 else 1)


@family(FAMILIES, "Div Mod", "int32 int64", 2)
def division_of_rows(g):
    g.is_dynamic = True
    return g(g.input((2, 5), -999), g.input((5,), -99, positive=True))


@family(FAMILIES, "Pow", "float32 float64", 3)
def hard_power(g):
    special = np.array([0, -0.0, 1, -1, 0.5, -2, 3, np.inf, -np.inf, np.nan], g.type)
    exponents = g.pick(special, np.array([0, 1, -1, 2, 7, -8]), np.array(2, g.type))
    return g(g.given(special[:, None]), g.given(exponents) if exponents.ndim else exponents)


@family(FAMILIES, "com.microsoft.Gelu", "float32")
def early_function(g):
    return g.op("Neg", g(g.input((3, 37))))


@family(FAMILIES, "BitShift", "uint8 uint32 uint64", 4)
def long_shift(g):
    counts = np.array(g.pick([0, 7, 8, 31, 32, 64, 200], [70]), g.type)
    return g(g.input((3, 7)), g.pick(g.given, np.array)(counts), direction=g.pick("LEFT", "RIGHT"))
