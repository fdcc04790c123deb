"""QuantizeLinear without a call of `roundeven`, which takes about a hundred instructions on a microcontroller."""

from typing import Any

import numpy as np

from boardrun.formats.onnx.int8.operands import Quantization
from boardrun.formats.onnx.values import Value
from boardrun.kernels.mlir.numbers import Number, Scalar

# Floats of this size have no fraction. So adding it rounds, with halves to even, and leaves the result in the low bits.
_SHIFT = np.float32(1.5 * 2**23)
_BITS_OF_SHIFT = int(_SHIFT.view(np.int32))


def quantized(value: Value, target: Quantization) -> Any:
    """Returns a float32 tensor as int8."""
    offset = _BITS_OF_SHIFT - target.zero_point

    def element(x: Number) -> Scalar:
        # Read as integers, larger sums stay above these bounds, and smaller or negative ones below.
        bits = (x / target.scale + float(_SHIFT)).view("int32")
        return (bits.clamp(offset + target.lowest, offset + target.highest) - offset).to("int8")

    return value.builder.kernel(lambda kernel, tensor: kernel.elementwise(element, tensor), value)
