"""Gives a TFLite model the shapes that LiteRT finds for given inputs, as if it had been exported with them."""

from collections.abc import Sequence
from contextlib import suppress

from boardrun.formats.tflite.graph import Operator, TfliteSubgraph, TfliteTensor, save, used_subgraphs
from boardrun.util.helper_calls import HelperFailedError, HelperProcess
from boardrun.util.limits import COMPILER

_TRIAL_RUN = "boardrun.formats.tflite.trial_run"
# The values of their inputs decide the shapes of their outputs.
_SHAPED_BY_VALUES = ("WHERE", "UNIQUE", "RANGE", "SEGMENT_SUM", "NON_MAX_SUPPRESSION")
# To any other operator, an integer tensor may be sizes, axes or bounds.
_TAKE_PLAIN_INTEGERS = {
    *("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "ABS", "NEG", "CAST", "SELECT"),
    *("SELECT_V2", "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "CONCATENATION", "PACK"),
    *("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "SHAPE", "UNPACK", "SQUEEZE", "ZEROS_LIKE"),
}
_SIZES_FIRST = ("FILL", "TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", "SPLIT", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")


def fix_sizes(subgraphs: Sequence[TfliteSubgraph], number: int, shapes: Sequence[Sequence[int | None] | None]) -> None:
    """Where some size stays dynamic, or LiteRT cannot run the model, the converter infers what it can instead."""
    subgraph = subgraphs[number]
    for tensor, shape in zip(subgraph.inputs, shapes, strict=True):
        if shape is not None:
            tensor.shape = tuple(old if new is None else new for old, new in zip(tensor.shape, shape, strict=True))
            tensor.signature = tuple(-1 if size is None else size for size in shape) if None in shape else ()
    found = {}
    if not any(-1 in tensor.signature for tensor in subgraph.inputs):
        key = subgraph.signatures[0][0] if number else ""
        with suppress(HelperFailedError), HelperProcess("LiteRT", _TRIAL_RUN, COMPILER) as process:
            found = process.call("tensor_shapes", save(subgraphs), number, key)
    for tensor in _decided_by_shapes(subgraph):
        if tensor.name in found and len(found[tensor.name]) == len(tensor.shape):
            tensor.shape = found[tensor.name]
            tensor.signature = ()


def _decided_by_shapes(subgraph: TfliteSubgraph) -> list[TfliteTensor]:
    """The tensors whose shapes follow from those of the inputs, whatever their values."""
    varying = set(subgraph.inputs)
    undecided = set[TfliteTensor]()
    decided = []
    for operator in subgraph.operators:
        if undecided.intersection(operator.inputs) or _is_shaped_by(operator, varying):
            undecided.update(operator.outputs)
        else:
            decided += operator.outputs
        if operator.name != "SHAPE" and varying.intersection(operator.inputs):
            varying.update(operator.outputs)
    return decided


def _is_shaped_by(operator: Operator, varying: set[TfliteTensor]) -> bool:
    if used_subgraphs(operator) or isinstance(operator.options, bytes) or operator.name == "READ_VARIABLE":
        return True
    if operator.name.startswith(_SHAPED_BY_VALUES):
        return bool(varying.intersection(operator.inputs))
    operands = operator.inputs if operator.name in _SIZES_FIRST else operator.inputs[1:]
    integers = {tensor for tensor in operands if tensor and tensor.dtype in ("int32", "int64")}
    return operator.name not in _TAKE_PLAIN_INTEGERS and bool(integers & varying)
