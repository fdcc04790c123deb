"""TFLite models in LiteRT's reference kernels. A tensor goes by its index, since names may repeat."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from boardrun.formats.graph import Graph, Node, Part, Rounding
from boardrun.formats.sequences import Calls
from boardrun.formats.tflite.file import read_tflite
from boardrun.formats.tflite.graph import (
    Operator,
    TfliteSubgraph,
    TfliteTensor,
    all_operators,
    save,
    used_subgraphs,
)
from boardrun.formats.tflite.loading import load_plain
from boardrun.formats.tflite.reference_faults import clear_unused_rows, runnable
from boardrun.formats.tflite.reference_floats import dequantized, in_floats, quantized
from boardrun.formats.tflite.reference_softmax import with_flat_rows_in_floats
from boardrun.results.verification import Layer
from boardrun.tensors.arrays import Array

_RANDOM = re.compile(r"RANDOM|MULTINOMIAL|.*_RNG_")
# These only move or choose values, so they are exact even when they are quantized.
_EXACT = re.compile(
    r"RESHAPE|SQUEEZE|EXPAND_DIMS|TRANSPOSE$|(MIRROR_)?PAD|(UN)?PACK|SPLIT|(STRIDED_)?SLICE|GATHER|TILE|REVERSE|MAX_POOL"
    r"|ARG_|SELECT|BROADCAST_TO|(SPACE|DEPTH|BATCH)_TO|RESIZE_NEAREST|DEQUANTIZE|SHAPE|CAST|EMBEDDING_LOOKUP$"
    r"|TOPK_V2|DYNAMIC_UPDATE_SLICE|IF$|WHILE|STABLEHLO_(CASE|GATHER|PAD)"
)
_NEARLY_EXACT = re.compile(r"(DEPTHWISE_)?CONV_2D|(ADD|SUB|MUL)$")  # TOSA defines these as TFLite computes them
_INDEX_OPERAND = {"GATHER": 1, "EMBEDDING_LOOKUP": 0}
_IN_FLOATS = "the same layer in floats"


class Framework:
    name = f"LiteRT {version('ai-edge-litert')} (reference kernels)"
    opinions = ("LiteRT's optimized kernels", _IN_FLOATS)

    def __init__(self, path: Path, function: str) -> None:
        content = path.read_bytes()
        number = next(at for at, graph in read_tflite(content).graphs.items() if graph.function == function)
        self._subgraphs = load_plain(content)
        self._subgraph = subgraph = self._subgraphs[number]
        self._indices = {tensor: str(index) for index, tensor in enumerate(subgraph.tensors)}
        self._runnable = cache(lambda part: save(with_flat_rows_in_floats(runnable(each)) for each in self._cut(part)))
        everywhere = [operator for each in self._subgraphs for operator in each.operators]
        handles = (operator for operator in everywhere if operator.name == "VAR_HANDLE")
        self._variable_names = {each.outputs[0]: each.options.sharedName for each in handles}
        self.graph = Graph(
            list(map(self._describe, subgraph.operators)),
            self._keys(subgraph.inputs),
            self._keys(subgraph.outputs),
            next(filter(_RANDOM.match, (each.name for each in everywhere)), ""),
            dict(sorted(self._table_sizes(), reverse=True)),
            {at: tensor.shape for at, tensor in enumerate(subgraph.inputs)},
        )

    def run(self, part: Part, calls: Calls, opinion: str) -> list[list[Array | None]]:
        if opinion == _IN_FLOATS:
            return self._run_in_floats(part, calls)
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if opinion else OpResolverType.BUILTIN_REF
        answers = _run_calls(self._runnable(part), kernels, calls)
        for outputs in answers:
            clear_unused_rows(self._subgraph.operators, dict(zip(self._tensors(part.outputs), outputs, strict=True)))
        return answers

    def _run_in_floats(self, part: Part, calls: Calls) -> list[list[Array | None]]:
        subgraph, *others = self._cut(part)
        content = save(in_floats(runnable(each)) for each in (subgraph, *others))
        real_calls = [list(map(dequantized, subgraph.inputs, inputs)) for inputs in calls]
        answers = _run_calls(content, OpResolverType.BUILTIN_REF, real_calls)
        return [list(map(quantized, subgraph.outputs, outputs)) for outputs in answers]

    def write(self, path: Path, part: Part, values: Mapping[str, Array], fixed: Sequence[str]) -> None:
        path.write_bytes(save(self._cut(part, values, fixed)))

    def _cut(
        self, part: Part, values: Mapping[str, Array] | None = None, fixed: Sequence[str] = ()
    ) -> list[TfliteSubgraph]:
        def sized(tensor: TfliteTensor | None) -> Any:
            return changed.get(tensor, tensor)

        changed: dict[TfliteTensor | None, TfliteTensor] = {}
        for (key, value), tensor in zip((values or {}).items(), self._tensors(values or {}), strict=True):
            changed[tensor] = replace(tensor).fill(value) if key in fixed else replace(tensor, shape=value.shape)
        operators = [self._subgraph.operators[index] for index in part.nodes]
        operators = [
            replace(each, inputs=list(map(sized, each.inputs)), outputs=list(map(sized, each.outputs)))
            for each in operators
        ]
        sides = [name for name in part.inputs if name not in fixed], part.outputs
        inputs, outputs = (list(map(sized, self._tensors(side))) for side in sides)
        others = [replace(each, signatures=[]) for each in self._subgraphs[1:] if any(map(used_subgraphs, operators))]
        return [TfliteSubgraph("main", inputs, outputs, operators), *others]

    def _tensors(self, keys: Iterable[str]) -> list[TfliteTensor]:
        return [self._subgraph.tensors[int(key)] for key in keys]

    def _keys(self, tensors: Iterable[TfliteTensor | None]) -> tuple[str, ...]:
        return tuple(self._indices[tensor] for tensor in tensors if tensor)

    def _describe(self, operator: Operator) -> Node:
        kind = operator.name
        rounding = max(map(_rounding, all_operators(operator, self._subgraphs)))
        inputs, outputs = self._keys(operator.inputs), self._keys(operator.outputs)
        layer = Layer((outputs and operator.outputs[0].name) or f"tensor {outputs[0] if outputs else ''}", kind)
        return Node(
            layer, inputs, outputs, rounding, kind in ("SHAPE", "RANK"), kind == "CAST", self._assigners(operator)
        )

    def _assigners(self, reader: Operator) -> tuple[int, ...]:
        """Returns the places of the operators that give a variable its values, if this one reads a variable."""
        read = self._variables(reader, "READ_VARIABLE")
        if not read:
            return ()
        operators = enumerate(self._subgraph.operators)
        return tuple(
            at for at, each in operators if each.name == "CALL_ONCE" or read & self._variables(each, "ASSIGN_VARIABLE")
        )

    def _variables(self, operator: Operator, access: str) -> set[bytes | None]:
        """Returns the names of the variables that it reads or assigns, itself or in its subgraphs."""
        accesses = (each for each in all_operators(operator, self._subgraphs) if each.name == access)
        return {self._variable_names.get(each.inputs[0]) for each in accesses}

    def _table_sizes(self) -> Iterator[tuple[int, int]]:
        origins = {tensor: at for at, tensor in enumerate(self._subgraph.inputs)}
        for operator in self._subgraph.operators:
            kind = operator.name
            inputs = operator.inputs
            if kind in ("CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS") and inputs[0] in origins:
                origins[operator.outputs[0]] = origins[inputs[0]]
            elif (place := _INDEX_OPERAND.get(kind)) is not None and inputs[place] in origins:
                yield origins[inputs[place]], inputs[1 - place].shape[getattr(operator.options, "axis", 0)]


def _rounding(operator: Operator) -> Rounding:
    tensors = filter(None, (*operator.inputs, *operator.outputs))
    if _EXACT.match(operator.name) or not any(map(_is_quantized, tensors)):
        return Rounding.NONE
    if all(tensor.dtype == "float32" for tensor in operator.outputs):
        return Rounding.HYBRID if operator.outputs else Rounding.NONE
    return Rounding.RARELY if _NEARLY_EXACT.match(operator.name) else Rounding.OFTEN


def _is_quantized(tensor: TfliteTensor) -> bool:
    return tensor.dtype in ("int4", "int8", "uint8", "int16") and bool(tensor.scales or tensor.blocks)


def _run_calls(content: bytes, kernels: Any, calls: Calls) -> list[list[Any]]:
    """Makes a new interpreter, so that no state carries over from other calls."""
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    slots = interpreter.get_input_details()
    for slot, array in zip(slots, calls[0], strict=True):
        if tuple(slot["shape"]) != array.shape:
            interpreter.resize_tensor_input(slot["index"], array.shape)
    interpreter.allocate_tensors()
    answers = []
    for inputs in calls:
        for slot, array in zip(slots, inputs, strict=True):
            interpreter.set_tensor(slot["index"], array)
        interpreter.invoke()
        answers.append([_output(interpreter, details) for details in interpreter.get_output_details()])
    return answers


def _output(interpreter: Any, details: Mapping[str, Any]) -> Array | None:
    if details["dtype"] is np.object_:  # the handle of a variable
        return None
    if 0 in details["shape"]:  # LiteRT refuses to read a tensor that has no memory
        return np.empty(details["shape"], details["dtype"])
    return np.asarray(interpreter.get_tensor(details["index"]))
