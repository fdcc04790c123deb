"""Functions of one element that both formats need. IREE has most of them wrong for some arguments."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import wraps

import numpy as np

from boardrun.compiler.kernels.kernel import Kernel
from boardrun.compiler.kernels.numbers import Number, Scalar, bits_of, where

# 1 / (2 pi) to 192 bits, which the largest float32 needs.
_TURNS_PER_RADIAN = Fraction(0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410, 1 << 192)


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


def power(base: Number, exponent: Number) -> Scalar:
    """IREE computes exp(y log x), which is NaN for a negative x and for 0 to the 0, and is not exact for integers."""
    is_wide = bits_of(base.dtype) == 64 and (base.is_float or exponent.is_float)
    x, y = (each.to("float64" if is_wide else "float32") for each in (base, exponent))
    is_whole, half = y.apply("math.floor").equals(y), y * 0.5
    is_odd = is_whole & ~half.apply("math.floor").equals(half) if exponent.is_float else (exponent & 1).equals(1)
    size = where(is_whole | x.equals(-math.inf), abs(x), x)
    size = where(y.equals(0) | size.equals(1), 1, size.apply("math.powf", y))
    result = where(is_odd, size.apply("math.copysign", x), size)
    if is_wide and not base.is_float:  # the root of a square must not fall just short of a whole number
        result = result * (1 + 2**-46)
    if base.is_float:
        return result.to(base.dtype)
    return where(is_whole & (y >= 0), _whole_power(base, exponent.to("int32")), result.to(base.dtype))


def _whole_power(base: Number, exponent: Number) -> Scalar:
    """Past the 64th power, only 0, 1 and -1 do not overflow, and for those it is enough to keep it odd or even."""
    exponent, result = where(exponent < 64, exponent, 62 + (exponent & 1)), base.like(1)
    for bit in range(6):
        result, base = where((exponent & 1 << bit).equals(0), result, result * base), base * base
    return result


def trigonometric(name: str) -> Callable[[Number], Number]:
    """IREE takes whole turns off an angle in float32, which loses all digits of a large one. Here that is exact."""

    @in_float32
    def function(x: Number) -> Scalar:
        assert isinstance(x.code, Kernel)
        # x = mantissa * 2 ** exponent. The table has the fraction of a turn in each power of two, in 64 bits.
        fractions = [
            int(_TURNS_PER_RADIAN * Fraction(2) ** (exponent - 150 + 64)) % (1 << 64) for exponent in range(256)
        ]
        bits = x.view("uint32")
        per_unit = x.code.constant(np.array(fractions, np.uint64))[(bits >> 23) & 255]
        mantissa = (bits & 0x7FFFFF) | 1 << 23
        turns = per_unit * mantissa.to("uint64")
        angle = (turns >> 32).to("int32").to("float32") * (2 * math.pi / 2**32) * x.like(1).apply("math.copysign", x)
        return where(abs(x) > math.pi, angle + (x - x), x).apply(f"math.{name}")

    return function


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
