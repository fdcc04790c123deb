"""Reads the numbers of an integer constant."""

import re
from typing import Any

import numpy as np
from iree.compiler import ir

from boardrun.compiler.operations import maker_of
from boardrun.tensors.arrays import Array

_DTYPES = {"i1": "?", "i8": "i1", "i16": "<i2", "i32": "<i4", "i64": "<i8", "index": "<i8"}
_BLOB = re.compile(r'"0x[0-9A-F]{8}([0-9A-F]*)"')  # as MLIR prints a resource: its alignment, and then its bytes
_MOST_PRINTED = 1 << 20  # elements


def constant_array(value: Any) -> Array | None:
    """Returns None for any other value, and for one without elements. A splat gives a scalar."""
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
