"""IREE loses the sign of an i48 constant, such as the bias of a 16x8 model, as it converts TOSA.

That is before the repairs of the IR, so each such constant of the source becomes a difference of two.
"""

import json
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith

from boardrun.kernels.mlir.calls import barrier
from boardrun.rewriting.operations import nested
from boardrun.tensors.arrays import Array

_ATTRIBUTES = {"tosa.const": "values", "arith.constant": "value"}
_BYTES = 6


def keep_signs(module: Any) -> None:
    for constant in [each for each in nested(module) if each.name in _ATTRIBUTES]:
        type_ = constant.result.type
        if isinstance(type_, ir.RankedTensorType) and str(type_.element_type) == "i48":
            with module.context, constant.location, ir.InsertionPoint(constant):
                _split(constant)


def _split(constant: Any) -> None:
    type_ = constant.result.type
    key = _ATTRIBUTES[constant.name]
    if not isinstance(constant.attributes[key], ir.DenseElementsAttr) or 0 in type_.shape:
        return
    values = _numbers(constant.attributes[key])
    if values.min() < 0:
        parts = (ir.Attribute.parse(f"dense<{np.maximum(each, 0).tolist()}> : {type_}") for each in (values, -values))
        first, second = (ir.Operation.create(constant.name, [type_], [], {key: each}).result for each in parts)
        constant.result.replace_all_uses_with(arith.subi(barrier(first), second))


def _numbers(values: Any) -> Array:
    """MLIR prints a splat as one number, and a long tensor as the hex of its bytes."""
    text = str(values).removeprefix("dense<").partition(">")[0]
    if not text.startswith('"0x'):
        return np.array(json.loads(text))
    raw = bytes.fromhex(text.strip('"')[2:])
    numbers = [int.from_bytes(raw[at : at + _BYTES], "little", signed=True) for at in range(0, len(raw), _BYTES)]
    return np.reshape(numbers, values.type.shape)
