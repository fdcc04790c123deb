"""Repairs of the converter's TOSA, and of the faults that IREE has with it."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith

from boardrun.compiler.kernels.calls import barrier
from boardrun.compiler.operations import nested
from boardrun.tensors.arrays import Array


def _separate_dynamic_table(table: Any) -> None:
    """IREE fuses the lookups of a quantized softmax, and then wants a stack buffer of the dynamic batch's size."""
    value, type_ = table.result, table.result.type
    if str(type_.element_type) == "i32" and not type_.has_static_shape:
        uses = [(use.owner, use.operand_number) for use in value.uses]
        with ir.InsertionPoint.after(table):
            tied = barrier(value)
        for user, index in uses:
            user.operands[index] = tied


def _keep_sign(constant: Any) -> None:
    """IREE loses the sign of an i48 constant, as the bias of a 16x8 model is. So it becomes a difference of two."""
    type_ = constant.result.type
    if str(type_.element_type) == "i48" and (values := _numbers(constant.attributes["values"])).min() < 0:
        parts = (ir.Attribute.parse(f"dense<{np.maximum(each, 0).tolist()}> : {type_}") for each in (values, -values))
        with ir.InsertionPoint(constant):
            first, second = (ir.Operation.create("tosa.const", [type_], [], {"values": each}).result for each in parts)
            constant.result.replace_all_uses_with(arith.subi(barrier(first), second))


def _start_at_edge(convolution: Any) -> None:
    """With a kernel smaller than its stride, the converter centres a transposed convolution. LiteRT does not."""
    top, bottom, left, right = convolution.attributes["out_pad"]
    pads = [min(top, 0), bottom + max(top, 0), min(left, 0), right + max(left, 0)]
    convolution.attributes["out_pad"] = ir.DenseI64ArrayAttr.get(pads)


def _numbers(values: Any) -> Array:
    """Those of a scalar or a vector. MLIR prints a long one as the hex of its bytes."""
    text = str(values).removeprefix("dense<").partition(">")[0]
    if not text.startswith('"0x'):
        return np.array(json.loads(text))
    raw = bytes.fromhex(text.strip('"')[2:])
    return np.array([int.from_bytes(raw[at : at + 6], "little", signed=True) for at in range(0, len(raw), 6)])


_REPAIRS: dict[str, Callable[[Any], None]] = {
    "tosa.table": _separate_dynamic_table,
    "tosa.const": _keep_sign,
    "tosa.transpose_conv2d": _start_at_edge,
}


def repair_tosa(module: Any) -> None:
    for operation in list(nested(module)):
        if repair := _REPAIRS.get(operation.name):
            with operation.location:
                repair(operation)
