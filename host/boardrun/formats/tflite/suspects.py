"""Each layer as a TFLite model of its own, to learn which are why the whole failed to compile."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from boardrun.formats.tflite.graph import Operator, TfliteSubgraph, TfliteTensor, save, used_subgraphs
from boardrun.formats.tflite.repairs.table import REPAIRS
from boardrun.formats.tflite.rewriter import TfliteRewriter
from boardrun.rewriting.repairs import Suspect

_NEED_OTHERS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE", "DENSIFY")


def find_suspects(subgraphs: Sequence[TfliteSubgraph], twin_subgraphs: Sequence[TfliteSubgraph]) -> Iterator[Suspect]:
    """The second are a copy of the first, and get rewritten. If some layers are refused, no other need be tried."""
    rewriter = TfliteRewriter(REPAIRS, twin_subgraphs)
    twins = [operator for subgraph in rewriter.originals for operator in subgraph.operators]
    rewriter.rewrite()
    operators = [operator for subgraph in subgraphs for operator in subgraph.operators]
    for operator, twin in zip(operators, twins, strict=True):
        if twin in rewriter.refusals:
            yield Suspect(operator.layer, operator.name, rewriter.refusals[twin])
        elif operator.name not in _NEED_OTHERS and not rewriter.refusals:
            for tensor, rewritten in zip(operator.outputs, twin.outputs, strict=True):
                if rewritten.data is not None:  # a repair made a constant of it
                    tensor.fill(rewritten.array)
            words = ", ".join(str(tensor) for tensor in operator.inputs if tensor)
            kind = words, str(getattr(operator.options, "__dict__", operator.options)), *map(str, operator.outputs)
            alone = _alone(operator, subgraphs)
            yield Suspect(
                operator.layer, operator.name, "", words, alone, kind, partial(_variants, operator, subgraphs)
            )


def _alone(operator: Operator, subgraphs: Sequence[TfliteSubgraph]) -> bytes:
    inputs = [x for x in dict.fromkeys(operator.inputs) if x and x.data is None and not x.is_variable]
    others = [replace(each, signatures=[]) for each in subgraphs[1:] if used_subgraphs(operator)]
    return save([TfliteSubgraph("main", inputs, operator.outputs, [operator]), *others])


def _variants(operator: Operator, subgraphs: Sequence[TfliteSubgraph]) -> Iterator[tuple[str, bytes]]:
    options = getattr(operator.options, "__dict__", {})
    for name, default in vars(type(operator.options)()).items() if options else ():
        if str(options[name]) != str(default) and "subgraph" not in name.lower():  # or it would call itself
            setattr(plain := copy.copy(operator.options), name, default)
            yield f"{name}={options[name]}", _alone(replace(operator, options=plain), subgraphs)
    if any(-1 in tensor.signature for tensor in operator.inputs if tensor):
        inputs, outputs = ([x and _static(x) for x in side] for side in (operator.inputs, operator.outputs))
        yield "dynamic sizes", _alone(replace(operator, inputs=inputs, outputs=outputs), subgraphs)


def _static(tensor: TfliteTensor) -> TfliteTensor:
    return replace(tensor, signature=())
