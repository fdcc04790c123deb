"""Quantizers, and the integer operators, which become float ones between quantizers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from boardrun.formats.onnx.inference import NEWEST_OPSET
from boardrun.formats.onnx.opsets import add_upgraded
from boardrun.formats.onnx.repairs.dtypes import narrowed, widened_constant
from boardrun.formats.onnx.values import OnnxNode, Value, dtype_of
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, Scalar, where
from boardrun.tensors.arrays import integer_range


def is_plain(node: OnnxNode) -> bool:
    """Bytes and float32, with one constant scale. IREE can compute on such tensors in integers."""
    stored, real = (node[2], node[0]) if node.operator == "QuantizeLinear" else (node[0], node[1])
    are_scalars = all(each and each.tensor and not each.rank for each in (node[1], node[2]))
    is_float = node[1].dtype == real.dtype == "float32" and not node["output_dtype"] and not node["precision"]
    return bool(are_scalars and is_float and stored.dtype in ("int8", "uint8") and not node["block_size"])


def quantizer(node: OnnxNode) -> Any:
    dequantizes = node.operator == "DequantizeLinear"
    default = node[1].dtype if dequantizes else node[2].dtype if node[2] else "uint8"
    target = dtype_of(node["output_dtype"]) if node["output_dtype"] else default

    def quantized(x: Number, scale: Number, zero: Scalar) -> Scalar:
        precision = dtype_of(node["precision"]) if node["precision"] else scale.dtype
        steps = (x.to("float32") / scale.to("float32")).to(precision if node["precision"] else "float32").to("float32")
        if "float" in target:
            return narrowed(steps + zero if node[2] else steps, target, node["saturate"])
        return (steps.apply("math.roundeven") + zero).clamp(*integer_range(target)).to("int32").to(target)

    def write(kernel: KernelWriter, x: Tensor, scales: Tensor, zeros: Tensor | None) -> Any:
        def own(table: Tensor, at: Sequence[Number]) -> Number:
            if node["block_size"]:
                return table.along(axis, at[axis] // node["block_size"], at)
            return table.item() if set(table.shape) <= {1} else table[at[axis]]

        def element(*at: Number) -> Scalar:
            scale = own(scales, at)
            zero = own(zeros, at).to("float32") if zeros else 0
            if dequantizes:
                return ((x[at].to("float32") - zero) * scale.to("float32")).to(target)
            return quantized(x[at], scale, zero)

        def fitted(table: Any) -> Any:
            is_by_channel = table and not node["block_size"] and not set(table.shape) <= {1}
            return kernel.fitted(table, [x.shape[axis]]) if is_by_channel else table

        axis = node["axis"] % max(x.rank, 1)
        scales = fitted(scales)
        zeros = fitted(zeros)
        return kernel.compute(x.shape, element)

    return node.kernel(write, *(node[place] and widened_constant(node[place]) for place in range(3)))


def dynamic_quantizer(node: OnnxNode) -> list[Value]:
    def parameters(lowest: Number, highest: Number) -> tuple[Scalar, Scalar]:
        lowest, highest = lowest.at_most(0), highest.at_least(0)
        scale = where(highest.equals(lowest), 1, (highest - lowest) / 255)
        return scale, (-lowest / scale).clamp(0, 255).apply("math.roundeven").to("uint8")

    scale, zero = node.elementwise(parameters, *(node[0].then(name, keepdims=0) for name in ("ReduceMin", "ReduceMax")))
    return [node[0].then("QuantizeLinear", scale, zero), scale, zero]


def _scalar(value: Value | None) -> Value | None:
    return value.then("Reshape", []) if value and value.shape == [1] else value


def real(node: OnnxNode, place: int, axis: int | None = None) -> Value:
    """The input that its scale and zero point follow."""
    value: Value = node[place]
    zero = node[place + 2] or (value.like(0) if not node[place + 1].rank else None)
    return value.then("DequantizeLinear", _scalar(node[place + 1]), _scalar(zero), axis=axis)


def stored(node: OnnxNode, value: Value, place: int, like: Value) -> Value:
    """With the scale at `place`, and the zero point after it."""
    return value.then("QuantizeLinear", _scalar(node[place]), _scalar(node[place + 1]) or like.like(0))


def _bias(node: OnnxNode, place: int, first_scale: Value, second_scale: Value) -> Any:
    return node[place] and node[place].to("float32") * (first_scale * second_scale)


def convolution(node: OnnxNode) -> Value:
    result = real(node, 0).then("Conv", real(node, 3, 0), _bias(node, 8, node[1], node[4]), **node.attributes)
    return stored(node, result, 6, node[0])


def product(node: OnnxNode) -> Value:
    """Its sums are exact, since it does not go through floats for them."""
    scale = (node[1].then("Unsqueeze", [1]) if node[1].rank == 1 else node[1]).to("float32") * node[4].to("float32")
    return stored(node, node[0].then("MatMulInteger", node[3], node[2], node[5]).to("float32") * scale, 6, node[0])


def scaled_product(node: OnnxNode) -> Value:
    """MatMulIntegerToFloat. The scale of its first factor is one number, or one for each row."""
    first, second, first_scale, second_scale = node.inputs[:4]
    if first_scale.rank == 1 and first_scale.shape != [1]:
        first_scale = first_scale.then("Unsqueeze", [1])
    sums = first.then("MatMulInteger", second, _scalar(node[4]), node[5])
    result: Value = sums.to("float32") * (first_scale.to("float32") * second_scale.to("float32"))
    return (result + node[6].to("float32") if node[6] else result).to(second_scale.dtype)


def dynamic_product(node: OnnxNode) -> Value:
    """DynamicQuantizeMatMul."""
    quantizer = OnnxNode(node.builder, "DynamicQuantizeLinear", [node[0]], {}, [True] * 3)
    integers, scale, zero = node.builder.add(quantizer)
    return scaled_product(replace(node, inputs=[integers, node[1], scale, node[2], zero, node[3], node[4]]))


def general_product(node: OnnxNode) -> Value:
    first = node[0].then("Transpose") if node["transA"] else node[0]
    second = node[3].then("Transpose") if node["transB"] else node[3]
    total = first.then("MatMulInteger", second, node[2], node[5])
    if node[6]:
        total = total + node[6]
    result: Value = total.to("float32") * (node[1] * node[4] * node.attributes.get("alpha", 1))
    return stored(node, result, 7, node[0]) if node[7] else result


def function(node: OnnxNode) -> Value:
    """One of onnxruntime's QLinear operators with one input."""
    name = node.operator.removeprefix("QLinear")
    options = dict(node.attributes)
    x = real(node, 0)
    is_last = options.pop("channels_last", 0)
    opset = options.pop("opset", NEWEST_OPSET)
    x = x.then("Transpose", perm=[0, x.rank - 1, *range(1, x.rank - 1)]) if is_last else x
    (y,) = add_upgraded(
        OnnxNode(node.builder, name, [x], {"axis": -1} | options if name == "Softmax" else options), opset
    )
    return stored(node, y.then("Transpose", perm=[0, *range(2, x.rank), 1]) if is_last else y, 3, node[0])


def pair(node: OnnxNode) -> Value:
    return stored(node, real(node, 0).then(node.operator.removeprefix("QLinear"), real(node, 3)), 6, node[0])


def choice(node: OnnxNode) -> Value:
    return stored(node, node[0].then("Where", real(node, 1), real(node, 4)), 7, node[1])


def concatenation(node: OnnxNode) -> Value:
    first, *others = (real(node, place) for place in range(2, len(node.inputs), 3))
    return stored(node, first.then("Concat", *others, axis=node["axis"]), 0, node[2])
