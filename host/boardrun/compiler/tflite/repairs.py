"""Repairs of the converter's TOSA, where it would compute something else than TFLite, or not compile."""

from collections.abc import Mapping
from typing import Any

from iree.compiler import ir

from boardrun.compiler.state import nested
from boardrun.compiler.tflite.file import CAST, FLOOR, QUANTIZE, ROUND
from boardrun.compiler.tflite.sizes import size_of
from boardrun_proto.errors import ModelError

_FLOATS = ("f16", "bf16", "f32")
_FAR_OUTSIDE = 1 << 30  # of any quantized range, and still safe to add a zero point to


def repair_rounding(module: Any, makers: Mapping[str, set[int]]) -> None:
    """The parts of a TFLite operator have the name of its output as their location."""

    def is_part_of(code: int, operation: Any, lookalike: int) -> bool:
        name = operation.location.name_str if isinstance(operation.location, ir.NameLoc) else ""
        codes = makers.get(name, set())
        if {code, lookalike} <= codes:
            raise ModelError(f'several tensors are named "{name}"; export the model with a name for each')
        return code in codes

    for operation in list(nested(module)):
        if _is_cast(operation, _FLOATS, ("i8", "i16", "i32", "i64")) and is_part_of(CAST, operation, QUANTIZE):
            _truncate(operation)
        elif _is_cast(operation, ("i32",), ("i8", "i16")) and is_part_of(QUANTIZE, operation, CAST):
            _saturate(operation)
        elif operation.name == "tosa.floor" and is_part_of(ROUND, operation, FLOOR):
            _round_to_even(operation)


def _truncate(cast: Any) -> None:
    """TOSA's cast rounds to the nearest integer."""
    with ir.InsertionPoint(cast):
        cast.operands[0] = _apply("math.trunc", cast.operands[0])


def _saturate(narrowing: Any) -> None:
    """QUANTIZE becomes a cast to i32, an added zero point and a narrowing cast, which wraps."""
    if (add := _producer(narrowing)).name == "tosa.add":
        _clamp_operand(add, _FAR_OUTSIDE)
    _clamp_operand(narrowing, 1 << (narrowing.result.type.element_type.width - 1))


def _round_to_even(floor: Any) -> None:
    """ROUND becomes floor(x + 0.5)."""
    add = _producer(floor)
    if add is not None and add.name == "tosa.add":
        with ir.InsertionPoint(floor):
            floor.operands[0] = _apply("math.roundeven", add.operands[0])


def _apply(name: str, value: Any) -> Any:
    return ir.Operation.create(name, [value.type], [value]).result


def separate_dynamic_tables(module: Any) -> None:
    """IREE fuses the lookups of a quantized softmax, and then wants a stack buffer of the dynamic batch's size."""
    for table in [operation for operation in nested(module) if operation.name == "tosa.table"]:
        value, type_ = table.result, table.result.type
        if str(type_.element_type) == "i32" and not type_.has_static_shape:
            uses = [(use.owner, use.operand_number) for use in value.uses]
            with ir.InsertionPoint.after(table):
                sizes = [size_of(value, axis) for axis in range(type_.rank) if type_.is_dynamic_dim(axis)]
                barrier = ir.Operation.create("util.optimization_barrier", [type_], [value])
                tied = ir.Operation.create("flow.tensor.tie_shape", [type_], [barrier.result, *sizes])
            for user, index in uses:
                user.operands[index] = tied.result


def _is_cast(operation: Any, sources: tuple[str, ...], targets: tuple[str, ...]) -> bool:
    return (
        operation.name == "tosa.cast"
        and str(operation.operands[0].type.element_type) in sources
        and str(operation.results[0].type.element_type) in targets
    )


def _producer(operation: Any) -> Any:
    """Of the operand that is not a constant."""
    owners = (value.owner.operation for value in operation.operands if isinstance(value, ir.OpResult))
    return next((owner for owner in owners if owner.name != "tosa.const"), None)


def _clamp_operand(operation: Any, limit: int) -> None:
    index = list(operation.operands).index(_producer(operation).result)
    value = operation.operands[index]
    element = value.type.element_type
    scalar = ir.RankedTensorType.get([1] * value.type.rank, element)
    with ir.InsertionPoint(operation):
        for name, bound in (("tosa.maximum", -limit), ("tosa.minimum", limit - 1)):  # tosa.clamp does not take i32
            values = ir.DenseElementsAttr.get_splat(scalar, ir.IntegerAttr.get(element, bound))
            constant = ir.Operation.create("tosa.const", [scalar], [], {"values": values})
            value = ir.Operation.create(name, [value.type], [value, constant.result]).result
    operation.operands[index] = value
