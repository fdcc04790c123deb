"""Reads the numbers of a constant."""

import re
from typing import Any

import numpy as np
from iree.compiler import ir

from boardrun.compiler.ir_repairs.loops import body_of, ending_of, input_of, is_elementwise
from boardrun.rewriting.operations import maker_of
from boardrun.tensors.arrays import Array

_DTYPES = {"i1": "?", "i8": "i1", "i16": "<i2", "i32": "<i4", "i64": "<i8", "index": "<i8"}
_KEEP_NUMBER = (
    *("arith.extf", "arith.truncf", "arith.sitofp", "arith.extsi"),
    *("tensor.extract", "tensor.cast", "tensor.collapse_shape", "tensor.expand_shape"),
)
_BLOB = re.compile(r'"0x[0-9A-F]{8}([0-9A-F]*)"')  # as MLIR prints a resource: its alignment, and then its bytes
_MOST_PRINTED = 1 << 20  # elements


def constant_number(value: Any) -> float | None:
    """Returns the number that a scalar is, or that all the elements of a tensor are, if a constant says so."""
    maker = maker_of(value)
    if maker is None:
        operand = input_of(value)
        return None if operand is None else constant_number(operand)
    if maker.name in _KEEP_NUMBER:
        return constant_number(maker.operands[0])
    if is_elementwise(maker):
        return constant_number(ending_of(body_of(maker)).operands[value.result_number])
    if maker.name != "arith.constant":
        return None
    attribute = maker.attributes["value"]
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value()
    return float(attribute.value) if isinstance(attribute, ir.FloatAttr | ir.IntegerAttr) else None


def constant_array(value: Any) -> Array | None:
    """Returns the elements of an integer constant, or None. A splat gives a scalar."""
    maker = maker_of(value)
    if maker is None or maker.name != "arith.constant":
        return None
    attribute = maker.attributes["value"]
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value()
    if isinstance(attribute, ir.IntegerAttr | ir.BoolAttr):
        return np.array(attribute.value)
    if not isinstance(value.type, ir.RankedTensorType) or 0 in value.type.shape:
        return None
    if (dtype := _DTYPES.get(str(value.type.element_type))) is None:
        return None
    if isinstance(attribute, ir.DenseElementsAttr):
        numbers = np.array(list(attribute)) if dtype == "?" else np.asarray(attribute)
        return numbers.reshape(value.type.shape)
    is_small = np.prod(value.type.shape) <= _MOST_PRINTED
    return _printed(maker, dtype) if isinstance(attribute, ir.DenseResourceElementsAttr) and is_small else None


def _printed(constant: Any, dtype: str) -> Array | None:
    """MLIR's Python shows the bytes of a resource only in the text of a whole module."""
    module = ir.Module.create()
    constant.clone(ir.InsertionPoint(module.body))
    blob = _BLOB.search(str(module))
    return np.frombuffer(bytes.fromhex(blob[1]), dtype).reshape(constant.result.type.shape) if blob else None
