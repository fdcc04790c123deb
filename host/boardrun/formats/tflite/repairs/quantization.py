"""Between stored integers and the real numbers that they stand for."""

from dataclasses import replace
from typing import Any

import numpy as np

from boardrun.formats.tflite.graph import TfliteTensor
from boardrun.formats.tflite.int8 import CLAMPS
from boardrun.formats.tflite.repairs.fixed_point import saturated, scaled
from boardrun.formats.tflite.rewriter import TfliteNode
from boardrun.kernels.mlir.numbers import Number, Scalar, where
from boardrun.rewriting.repairs import RefusedError
from boardrun.tensors.arrays import integer_range, is_whole

_TANH = 4


def is_quantized(tensor: TfliteTensor | None) -> bool:
    return bool(tensor and (tensor.scales or tensor.blocks) and "int" in tensor.dtype)


def real(x: Number, tensor: TfliteTensor) -> Number:
    return (x.to("int32") - tensor.zero_point).to("float32") * tensor.scale if is_quantized(tensor) else x


def stored(value: Number, tensor: TfliteTensor) -> Number:
    lowest, highest = (bound - tensor.zero_point for bound in integer_range(tensor.dtype))
    steps = (value.to("float32") / tensor.scale).clamp(lowest, min(highest, 2**31 - 128)).apply("math.round")
    return (steps.to("int32") + tensor.zero_point).to(tensor.dtype)


def quantize(node: TfliteNode) -> None:
    source, target = node[0], node.output

    def requantized(x: Number) -> Number:
        steps = scaled(x.to("int32") - source.zero_point, source.scale / target.scale)
        return saturated(steps + target.zero_point, target.dtype).to(target.dtype)

    if len(target.scales) > 1:
        raise RefusedError("it has a scale for each channel; quantize activations with one scale")
    node.elementwise(requantized if is_quantized(source) else lambda x: stored(x, target))


def as_float(node: TfliteNode, tensor: Any) -> Any:
    if not is_quantized(tensor):
        return tensor
    if tensor.data is not None:
        return node.constant(tensor.real_values())
    return node.elementwise(lambda x: real(x, tensor), [tensor], node.new(tensor, "float32"))


def in_float(node: TfliteNode) -> None:
    inputs = [as_float(node, tensor) for tensor in node.operator.inputs]
    if not is_quantized(node.output):
        node.again(*inputs)
    else:
        node.add("QUANTIZE", [node.again(*inputs, outputs=[node.new(node.output, "float32")])], node.output)


def has_extreme_factor(product: TfliteNode) -> bool:
    """Returns whether TOSA lacks the shift that would scale it, as when a converter saw only zeros in its output."""
    if not is_quantized(product.output):
        return False
    return bool(product[0].scale * product[1].scale / product.output.scale >= 2**28)


def requantized_first(node: TfliteNode) -> None:
    def requantized(tensor: TfliteTensor) -> TfliteTensor:
        same = replace(node.new(tensor), scales=node.output.scales, zero_points=node.output.zero_points)
        return node.add("QUANTIZE", [tensor], same) if differs(tensor, node.output) else tensor

    node.again(*map(requantized, node.operator.inputs))


def differs(first: TfliteTensor, second: TfliteTensor) -> bool:
    return is_quantized(first) and (first.scales, first.zero_points) != (second.scales, second.zero_points)


def activated(x: Number, activation: int, tensor: TfliteTensor | None = None) -> Scalar:
    """`x` is a float, or a stored value of `tensor`."""
    if activation == _TANH and x.is_float:
        return x.apply("math.tanh")
    if activation not in CLAMPS:
        raise RefusedError(f"it has fusedActivationFunction={activation}; export the activation as a layer of its own")
    bounds: Any = CLAMPS[activation]
    if tensor and not x.is_float:
        scale, zero_point = (tensor.scale, tensor.zero_point) if tensor.scales else (1, 0)
        bounds = np.trunc(np.divide(bounds, scale) + np.copysign(0.5, bounds)) + zero_point
        bounds = np.clip(bounds, *np.clip(integer_range(tensor.dtype), -(2**62), 2**62))
    return where(x < bounds[0], bounds[0], where(x > bounds[1], bounds[1], x)) if activation else x


def separate_activation(node: TfliteNode) -> None:
    plain = node.again(outputs=[node.new(node.output)], fusedActivationFunction=0)
    node.elementwise(lambda x: activated(x, node["fusedActivationFunction"], node.output), [plain])


def cast(node: TfliteNode) -> None:
    """As in LiteRT, an integer wraps, a float saturates, and a complex number gives its real part."""
    source = node[0]
    target = node.output
    dtype = "uint8" if target.was_unsigned else target.dtype

    def element(x: Number) -> Number:
        x = (x ^ -128).to("uint8") if source.was_unsigned else x
        x = _saturated_integer(x, dtype) if x.is_float and is_whole(dtype) and dtype != "bool" else x.to(dtype)
        return x.to("int8") ^ -128 if target.was_unsigned else x

    if "complex" in dtype:
        raise RefusedError("the converter makes complex numbers only in RFFT2D; export their two parts as floats")
    if source.dtype == "complex64":
        source = node.add("REAL", [source], node.new(source, "float32"))
    node.elementwise(element, [source])


def _saturated_integer(x: Number, dtype: str) -> Any:
    """Rounds toward zero. LiteRT gives a NaN the highest value."""
    lowest, highest = integer_range(dtype)
    x = x if x.dtype == "float64" else x.to("float32")
    is_below_end = x < float(highest + 1)  # a power of two, which is exact as a float
    whole = where(is_below_end & (x > float(lowest)), x, float(lowest)).to(dtype)
    return where(is_below_end, whole, highest)


def dequantize_constant(node: TfliteNode) -> None:
    node.output.fill(node[0].real_values().astype(node.output.dtype))


def reinterpret_first(node: TfliteNode) -> None:
    """LiteRT moves the bytes as they are, even if the output has another scale."""
    same = replace(node.new(node[0]), scales=node.output.scales, zero_points=node.output.zero_points)
    node.again(node.elementwise(lambda x: x, [node[0]], same))


def in_int32(node: TfliteNode) -> None:
    """For an operator that needs the stored bytes themselves, and not their twins."""

    def widened(tensor: Any) -> Any:
        is_byte = tensor and tensor.dtype == "int8"
        return node.add("CAST", [tensor], node.new(tensor, "int32")) if is_byte else tensor

    result = node.again(*map(widened, node.operator.inputs), outputs=[node.new(node.output, "int32")])
    node.add("CAST", [result], node.output)


def is_mistyped_weight(node: TfliteNode, tensor: TfliteTensor | None) -> bool:
    """Old converters gave the int8 weights of a float layer the type uint8."""
    return bool(tensor and tensor.was_unsigned and tensor.data is not None and node[0].dtype == "float32")


def with_signed_weights(node: TfliteNode) -> None:
    def signed(tensor: TfliteTensor) -> TfliteTensor:
        return replace(tensor, data=tensor.data ^ 0x80, zero_points=(0,) * len(tensor.scales), was_unsigned=False)

    node.again(*(signed(each) if is_mistyped_weight(node, each) else each for each in node.operator.inputs))
