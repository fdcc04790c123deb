"""Operators that work on each element alone."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from boardrun.compiler.kernels import maths
from boardrun.compiler.kernels.maths import in_float32
from boardrun.compiler.kernels.numbers import Number, Scalar, bits_of, where
from boardrun.compiler.onnx.values import Node, Value

_HUGE = 1e9  # past it, 1 is lost beside the square, which may overflow


def each(function: Callable[..., Any]) -> Callable[[Node], Any]:
    return lambda node: node.elementwise(function)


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


@in_float32
def asinh(x: Number) -> Scalar:
    size = abs(x)
    small = log1p(size + size * size / ((size * size + 1).apply("math.sqrt") + 1))
    return where(size > _HUGE, size.apply("math.log") + math.log(2), small).apply("math.copysign", x)


@in_float32
def acosh(x: Number) -> Scalar:
    small = log1p(x - 1 + ((x - 1) * (x + 1)).apply("math.sqrt"))
    return where(x > _HUGE, x.apply("math.log") + math.log(2), where(x < 1, math.nan, small))


@in_float32
def tanh_gelu(x: Number) -> Scalar:
    """As a logistic function, since 1 + tanh loses its digits for a negative x."""
    return x / (1 + (-math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)).apply("math.exp"))


def power(node: Node) -> Any:
    exponent = node[1].array
    is_one_number = exponent is not None and exponent.size == 1 and exponent.ndim <= node[0].rank
    if is_one_number and exponent.item() in (1, 2, 3, 4):
        return reduce(Value.__mul__, [node[0]] * int(exponent.item()))
    return node.elementwise(maths.power)


def modulo(node: Node) -> Any:
    return node.elementwise(maths.truncated_remainder if node["fmod"] else maths.floored_remainder)


def shift(node: Node) -> Any:
    def element(x: Number, count: Number) -> Scalar:
        most = bits_of(x.dtype) - 1
        is_too_far = (count < 0) | (count > most)
        count = where(is_too_far, most, count)
        if node["direction"] == "LEFT":
            return where(is_too_far, 0, x << count)
        return where(is_too_far & x.is_unsigned, 0, x >> count)

    return node.elementwise(element)


def clip(node: Node) -> Value:
    lowest, highest = node[1], node[2]
    value: Value = node[0].then("Max", lowest) if lowest else node[0]
    return value.then("Min", highest) if highest else value


def in_pairs(node: Node) -> Value:
    operator = "Add" if node.operator in ("Sum", "Mean") else node.operator
    result: Value = reduce(lambda first, second: first.then(operator, second), node.inputs)
    return result / len(node.inputs) if node.operator == "Mean" else result


def extreme(node: Node) -> Any:
    return node.elementwise(Number.at_least if node.operator == "Max" else Number.at_most)
