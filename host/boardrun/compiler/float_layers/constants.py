"""What is known of a function's values while it is compiled."""

from typing import Any

import numpy as np
from iree.compiler import ir

from boardrun.compiler.float_layers.views import View
from boardrun.kernels.floats.sizes import estimate
from boardrun.kernels.floats.walks import Step
from boardrun.rewriting.operations import maker_of, module_of, nested
from boardrun.tensors.arrays import Array

_PURE_DIALECTS = ("arith.", "math.", "linalg.", "tensor.", "iree_linalg_ext.")


def constant_values(function: Any) -> set[Any]:
    """Returns those that follow from constants. IREE computes them on the host, where our kernels cannot run."""
    known = set[Any]()
    for operation in nested(function):
        if operation.name.startswith(_PURE_DIALECTS):
            picked = [each.operands[0] for each in nested(operation) if each.name == "tensor.extract"]
            if all(value in known for value in (*operation.operands, *picked)):
                known.update(operation.results)
        elif _fixed_global(operation) is not None:
            known.add(operation.result)
    return known


def number_of(value: Any) -> float | None:
    """Returns the number that a float is, or that all of a tensor's floats are, if a constant says so."""
    maker = maker_of(value)
    if maker is not None and maker.name in ("linalg.fill", "arith.truncf") and "f32" in str(value.type):
        return number_of(maker.operands[0])
    attribute = _attribute_of(value)
    if isinstance(attribute, ir.DenseFPElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value()
    return float(attribute.value) if isinstance(attribute, ir.FloatAttr) else None


def array_of(value: Any) -> Array | None:
    """Returns the elements of a constant of float32, unless they are all the same. The module owns them."""
    attribute = _attribute_of(value)
    if not isinstance(attribute, ir.DenseFPElementsAttr) or attribute.is_splat:
        return None
    return np.asarray(attribute)


def elements_along(view: View, steps: list[Step]) -> Array:
    """Returns the elements that a view of a constant has, with an axis for each step. It copies nothing."""
    array = array_of(view.stored)
    assert array is not None
    shape = [estimate(step.size) for step in steps]
    strides = [estimate(step.stride) * array.itemsize for step in steps]
    return np.ndarray(shape, array.dtype, array, view.offset * array.itemsize, strides)  # which checks the bounds


def _attribute_of(value: Any) -> Any:
    maker = maker_of(value)
    if maker is None:
        return None
    if maker.name == "arith.constant":
        return maker.attributes["value"]
    variable = _fixed_global(maker)
    return None if variable is None else variable.attributes.get("initial_value")


def _fixed_global(load: Any) -> Any:
    """Returns the global that an operation loads, if no call can change it."""
    if load.name != "util.global.load":
        return None
    variable = ir.SymbolTable(module_of(load))[load.attributes["global"].value].operation
    return None if "is_mutable" in variable.attributes else variable
