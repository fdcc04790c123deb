"""Translates the scalar body of a nest into a formula."""

import math
from collections.abc import Callable
from typing import Any

from iree.compiler.dialects import arith

from boardrun.compiler.float_layers.constants import number_of
from boardrun.compiler.float_layers.nests import Nest
from boardrun.kernels.floats.formulas import Apply, Formula, Number
from boardrun.rewriting.operations import maker_of

_OPERATIONS = {
    "arith.addf": "add",
    "arith.subf": "subtract",
    "arith.mulf": "multiply",
    "arith.divf": "divide",
    "arith.negf": "negate",
    "arith.andi": "and",
    "arith.ori": "or",
    "math.absf": "absolute",
    "math.sqrt": "root",
    "math.exp": "exp",
    "math.erf": "erf",
    "math.tanh": "tanh",
}
_EXTREMES = {"arith.maximumf": "maximum", "arith.minimumf": "minimum"}
_BOUNDS = {"maximum": "at_least", "minimum": "at_most"}
# An unordered comparison, which is true for a NaN, is the opposite of an ordered one.
_OPPOSITES = {"UNE": "OEQ", "UGE": "OLT", "UGT": "OLE", "ULE": "OGT", "ULT": "OGE"}
_COMPARISONS = {"OEQ": "equal", "OLT": "less", "OLE": "less_or_equal", "OGT": "less", "OGE": "less_or_equal"}


class UnsupportedError(Exception):
    """No kernel can compute it, so it stays with IREE."""


def translate(nest: Nest, scalar: Any, element: Callable[[int], Formula]) -> Formula:
    """Returns the formula of a scalar in the nest's body. `element` gives that of an input, by its number."""
    formulas: dict[Any, Formula] = {}

    def formula_of(value: Any) -> Formula:
        if value not in formulas:
            formulas[value] = translated(value)
        return formulas[value]

    def translated(value: Any) -> Formula:
        number = nest.operand_of(value)
        if number is not None and number < len(nest.inputs):
            return element(number)
        if str(value.type) == "f32" and (constant := number_of(value)) is not None:
            return Number(constant)
        maker = maker_of(value)
        if maker is None or maker.parent != nest.operation or str(value.type) not in ("f32", "i1"):
            raise UnsupportedError
        return _apply(maker, [formula_of(operand) for operand in maker.operands])

    return formula_of(scalar)


def extreme(operation: str, first: Formula, second: Formula) -> Formula:
    """Returns the maximum or the minimum. Beside a number it is cheaper, since only one side may be a NaN."""
    if _is_number(first):
        first, second = second, first
    return Apply(_BOUNDS[operation] if _is_number(second) else operation, (first, second))


def _apply(operation: Any, operands: list[Formula]) -> Formula:
    if operation.name in _OPERATIONS:
        return Apply(_OPERATIONS[operation.name], tuple(operands))
    if operation.name in _EXTREMES:
        return extreme(_EXTREMES[operation.name], *operands)
    if operation.name == "math.rsqrt":
        return Apply("divide", (Number(1), Apply("root", tuple(operands))))
    if operation.name == "arith.cmpf":
        return _compare(_predicate(operation), *operands)
    if operation.name == "arith.select" and str(operation.result.type) == "f32":
        return _as_bound(operation, operands[1], operands[2]) or Apply("choose", tuple(operands))
    raise UnsupportedError


def _compare(predicate: str, left: Formula, right: Formula) -> Formula:
    if predicate in _OPPOSITES:
        return Apply("not", (_compare(_OPPOSITES[predicate], left, right),))
    if predicate not in _COMPARISONS:
        raise UnsupportedError
    return Apply(_COMPARISONS[predicate], (right, left) if predicate[1] == "G" else (left, right))


def _as_bound(choice: Any, chosen: Formula, other: Formula) -> Formula | None:
    """Recognizes a ReLU or a clamp, which is a choice between the two sides of a comparison that keeps a NaN."""
    condition, *sides = choice.operands
    comparison = maker_of(condition)
    if comparison is None or comparison.name != "arith.cmpf" or set(comparison.operands) != set(sides):
        return None
    predicate = _predicate(comparison)
    keeps_nan = _is_number(other) if predicate[0] == "U" else _is_number(chosen)
    if predicate[1] not in "GL" or not keeps_nan:
        return None
    is_maximum = (predicate[1] == "G") == (sides[0] == comparison.operands[0])
    return extreme("maximum" if is_maximum else "minimum", chosen, other)


def _predicate(comparison: Any) -> str:
    return str(arith.CmpFPredicate(comparison.attributes["predicate"].value).name)


def _is_number(formula: Formula) -> bool:
    return isinstance(formula, Number) and not math.isnan(formula.value)
