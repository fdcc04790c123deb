"""Comparisons and functions that lose a NaN."""

import math
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith

from boardrun.compiler.ir_repairs.constants import constant_number
from boardrun.compiler.ir_repairs.loops import enclosing_loops, is_elementwise
from boardrun.compiler.ir_repairs.sites import Site
from boardrun.rewriting.operations import maker_of, nested
from boardrun.targets import Target

_PREDICATE = arith.CmpFPredicate
_ORDERINGS = ("OGT", "OGE", "OLT", "OLE", "UGT", "UGE", "ULT", "ULE")
_HAND_WRITTEN = ("arith.", "linalg.", "scf.", "stablehlo.")
# IREE expands these into comparisons with constants.
FUNCTIONS_THAT_COMPARE = (
    "math.exp math.exp2 math.expm1 math.tanh math.sinh math.cosh math.powf math.atan2 arith.maximumf arith.minimumf"
)


def is_extreme(site: Site) -> bool:
    """IREE lowers the clamps, maxima and minima of Torch and ONNX to a choice between the two sides of a comparison."""
    choice = site.operation
    comparison = maker_of(choice.operands[0])
    if comparison is None or comparison.name != "arith.cmpf" or _predicate(comparison) not in _ORDERINGS:
        return False
    if set(comparison.operands) != set(list(choice.operands)[1:]) or not is_elementwise(choice.parent):
        return False
    is_cast = any(view.operation.name in ("arith.fptosi", "arith.fptoui") for view in choice.block)
    return bool(site.operator) and not site.operator.startswith(_HAND_WRITTEN) and not is_cast


def keep_nan_of_extreme(site: Site) -> None:
    """Beside a constant, it is enough to make the comparison choose the other side for a NaN, which costs nothing."""
    choice = site.operation
    condition, chosen, other = choice.operands
    comparison = maker_of(condition)
    predicate = _predicate(comparison)
    left, right = comparison.operands
    if _is_number(chosen) or _is_number(other):
        for_nan = "O" if _is_number(chosen) else "U"
        choice.operands[0] = arith.cmpf(_PREDICATE[for_nan + predicate[1:]], left, right)
        return
    is_maximum = (predicate[1] == "G") == (chosen == left)
    choice.result.replace_all_uses_with((arith.maximumf if is_maximum else arith.minimumf)(chosen, other))
    choice.erase()


def compares_with_helium(site: Site) -> bool:
    """LLVM turns Helium's `constant > x` into `x < constant`, which is also true for a NaN."""
    operation = site.operation
    if str(operation.operands[0].type) != "f32" or not site.target.has("mve.fp"):
        return False
    loops = enclosing_loops(operation)
    return loops is not None and is_elementwise(loops)


def hides_comparisons(source: Any, target: Target) -> bool:
    """Returns whether Helium would compute a softmax that IREE expands only after the repairs."""
    if not target.has("mve.fp"):
        return False
    return any(each.name == "linalg.softmax" or "attention" in each.name for each in nested(source))


def decide_nan_by_bits(site: Site) -> None:
    """Whatever the operation makes of a NaN is replaced, by a test that takes no comparison of floats."""
    operation = site.operation
    doubtful = [each for each in dict.fromkeys(operation.operands) if not _is_number(each)]
    if not doubtful:
        return
    with ir.InsertionPoint.after(operation):
        is_nan = _is_nan(doubtful[0])
        for other in doubtful[1:]:
            is_nan = arith.ori(is_nan, _is_nan(other))
        result = operation.result
        if operation.name == "arith.cmpf":
            for_nan = arith.constant(result.type, int(_predicate(operation).startswith(("U", "AlwaysTrue"))))
        else:
            for_nan = arith.constant(result.type, math.nan)
        right = arith.select(is_nan, for_nan, result)
    result.replace_all_uses_except(right, right.owner.operation)


def _is_nan(value: Any) -> Any:
    """Without its sign, the bits of a NaN are above those of infinity."""
    type_ = ir.IntegerType.get_signless(32)
    size = arith.andi(arith.bitcast(type_, value), arith.constant(type_, 0x7FFFFFFF))
    return arith.cmpi(arith.CmpIPredicate.sgt, size, arith.constant(type_, 0x7F800000))


def _predicate(comparison: Any) -> str:
    return str(_PREDICATE(comparison.attributes["predicate"].value).name)


def _is_number(value: Any) -> bool:
    number = constant_number(value)
    return number is not None and not math.isnan(number)
