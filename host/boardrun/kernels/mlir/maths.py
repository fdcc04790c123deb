"""Functions of one element that both formats need. IREE has most of them wrong for some arguments."""

import math
from collections.abc import Callable
from functools import reduce, wraps

from boardrun.kernels.mlir.numbers import Number, Scalar, bits_of, where


def in_float32(function: Callable[..., Number]) -> Callable[..., Number]:
    """Makes a function compute narrower floats in float32."""

    @wraps(function)
    def widened(*numbers: Number) -> Scalar:
        if numbers[0].is_float and bits_of(numbers[0].dtype) < 32:
            return function(*(each.to("float32") for each in numbers)).to(numbers[0].dtype)
        return function(*numbers)

    return widened


def sigmoid(x: Number) -> Number:
    return 1 / (1 + (-x).apply("math.exp"))


@in_float32
def log1p(x: Number) -> Scalar:
    """The quotient makes up for what the sum rounds off."""
    sum_ = x + 1
    return where(sum_.equals(1) | x.equals(math.inf), x, sum_.apply("math.log") * (x / (sum_ - 1)))


@in_float32
def expm1(x: Number) -> Scalar:
    terms = 16 if x.dtype == "float64" else 9
    series = reduce(lambda rest, term: 1 + x * rest / term, range(terms, 1, -1), x.like(1))
    return where(abs(x) < 0.5, x * series, x.apply("math.exp") - 1)


def power(base: Number, exponent: Number) -> Scalar:
    """For a base or an exponent that is an integer. A power of floats is not exact for those."""
    is_wide = bits_of(base.dtype) == 64 and (base.is_float or exponent.is_float)
    x, y = (each.to("float64" if is_wide else "float32") for each in (base, exponent))
    if exponent.is_float:
        result = x.apply("math.powf", y)
    else:  # a float may be too short to tell whether the exponent is odd
        size = abs(x).apply("math.powf", y)
        result = where((exponent & 1).equals(1), size.apply("math.copysign", x), size)
    if is_wide and not base.is_float:  # the root of a square must not fall just short of a whole number
        result = result * (1 + 2**-46)
    if base.is_float:
        return result.to(base.dtype)
    is_whole = y.apply("math.floor").equals(y)
    return where(is_whole & (y >= 0), _whole_power(base, exponent.to("int32")), result.to(base.dtype))


def _whole_power(base: Number, exponent: Number) -> Scalar:
    """Past the 64th power, only 0, 1 and -1 do not overflow, and for those it is enough to keep it odd or even."""
    exponent = where(exponent < 64, exponent, 62 + (exponent & 1))
    result = base.like(1)
    for bit in range(6):
        result = where((exponent & 1 << bit).equals(0), result, result * base)
        base = base * base
    return result


def truncated_remainder(x: Number, y: Number) -> Scalar:
    """It has the sign of x."""
    return in_float32(Number.__mod__)(x, y) if x.is_float else x % y


def floored_remainder(x: Number, y: Number) -> Scalar:
    """It has the sign of y."""
    rest = truncated_remainder(x, y)
    rest = where(~rest.equals(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)
    return rest.apply("math.copysign", y) if x.is_float else rest


def floored_quotient(x: Number, y: Number) -> Scalar:
    if x.is_float:
        return (x / y).apply("math.floor")
    return x // y - (~truncated_remainder(x, y).equals(0) & ((x < 0) ^ (y < 0))).to(x.dtype)
