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

from boardrun.compiler.tflite.file import read_tflite
from boardrun.compiler.tflite.graph import Operator, Subgraph, Tensor, load, save, used_subgraphs
from boardrun.results.verification import Layer
from boardrun.tensors.arrays import Array
from boardrun.verification.frameworks.tflite_faults import clear_unused_rows, runnable
from boardrun.verification.graph import Graph, Node, Part, Rounding

_RANDOM = re.compile(r"RANDOM|MULTINOMIAL|.*_RNG_")
# These only move or choose values, so they are exact even when they are quantized.
_EXACT = re.compile(
    r"RESHAPE|SQUEEZE|EXPAND_DIMS|TRANSPOSE$|(MIRROR_)?PAD|(UN)?PACK|SPLIT|(STRIDED_)?SLICE|GATHER|TILE|REVERSE|MAX_POOL"
    r"|ARG_|SELECT|BROADCAST_TO|(SPACE|DEPTH|BATCH)_TO|RESIZE_NEAREST|DEQUANTIZE|SHAPE|CAST|EMBEDDING_LOOKUP$"
)
_NEARLY_EXACT = re.compile(r"(DEPTHWISE_)?CONV_2D|(ADD|SUB|MUL)$")  # TOSA defines these as TFLite computes them
_INDEX_OPERAND = {"GATHER": 1, "EMBEDDING_LOOKUP": 0}


class Framework:
    name = f"LiteRT {version('ai-edge-litert')} (reference kernels)"

    def __init__(self, path: Path, function: str) -> None:
        content = path.read_bytes()
        number = next(at for at, graph in read_tflite(content).graphs.items() if graph.function == function)
        self._subgraphs = load(content)
        self._subgraph = subgraph = self._subgraphs[number]
        self._indices = {tensor: str(index) for index, tensor in enumerate(subgraph.tensors)}
        self._runnable = cache(lambda part: save(map(runnable, self._cut(part))))
        everywhere = (operator.name for each in self._subgraphs for operator in each.operators)
        self.graph = Graph(
            list(map(self._describe, subgraph.operators)),
            self._keys(subgraph.inputs),
            self._keys(subgraph.outputs),
            next(filter(_RANDOM.match, everywhere), ""),
            dict(sorted(self._table_sizes(), reverse=True)),
            {at: tensor.shape for at, tensor in enumerate(subgraph.inputs)},
        )

    def run(self, part: Part, inputs: Sequence[Array]) -> list[Array | None]:
        """A new interpreter each time, so that no state carries over."""
        interpreter = Interpreter(
            model_content=self._runnable(part), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        given = list(zip(interpreter.get_input_details(), inputs, strict=True))
        for details, array in given:
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
        interpreter.allocate_tensors()
        for details, array in given:
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        outputs = [_output(interpreter, details) for details in interpreter.get_output_details()]
        clear_unused_rows(self._subgraph.operators, dict(zip(self._tensors(part.outputs), outputs, strict=True)))
        return list(outputs)

    def write(self, path: Path, part: Part, values: Mapping[str, Array], fixed: Sequence[str]) -> None:
        path.write_bytes(save(self._cut(part, values, fixed)))

    def _cut(self, part: Part, values: Mapping[str, Array] | None = None, fixed: Sequence[str] = ()) -> list[Subgraph]:
        def sized(tensor: Tensor | None) -> Any:
            return changed.get(tensor, tensor)

        changed: dict[Tensor | None, Tensor] = {}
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
        return [Subgraph("main", inputs, outputs, operators), *others]

    def _tensors(self, keys: Iterable[str]) -> list[Tensor]:
        return [self._subgraph.tensors[int(key)] for key in keys]

    def _keys(self, tensors: Iterable[Tensor | None]) -> tuple[str, ...]:
        return tuple(self._indices[tensor] for tensor in tensors if tensor)

    def _describe(self, operator: Operator) -> Node:
        kind, rounding = operator.name, Rounding.NONE
        inputs, outputs = self._keys(operator.inputs), self._keys(operator.outputs)
        if not _EXACT.match(kind) and any(map(_is_quantized, filter(None, (*operator.inputs, *operator.outputs)))):
            rounding = Rounding.RARELY if _NEARLY_EXACT.match(kind) else Rounding.OFTEN
            rounding = Rounding.HYBRID if all(tensor.dtype == "float32" for tensor in operator.outputs) else rounding
        layer = Layer((outputs and operator.outputs[0].name) or f"tensor {outputs[0] if outputs else ''}", kind)
        return Node(layer, inputs, outputs, rounding, kind in ("SHAPE", "RANK"), kind == "CAST")

    def _table_sizes(self) -> Iterator[tuple[int, int]]:
        origins = {tensor: at for at, tensor in enumerate(self._subgraph.inputs)}
        for operator in self._subgraph.operators:
            kind, inputs = operator.name, operator.inputs
            if kind in ("CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS") and inputs[0] in origins:
                origins[operator.outputs[0]] = origins[inputs[0]]
            elif (place := _INDEX_OPERAND.get(kind)) is not None and inputs[place] in origins:
                yield origins[inputs[place]], inputs[1 - place].shape[getattr(operator.options, "axis", 0)]


def _is_quantized(tensor: Tensor) -> bool:
    return tensor.dtype in ("int4", "int8", "uint8", "int16") and bool(tensor.scales)


def _output(interpreter: Any, details: Mapping[str, Any]) -> Array:
    if 0 in details["shape"]:  # LiteRT refuses to read a tensor that has no memory
        return np.empty(details["shape"], details["dtype"])
    return np.asarray(interpreter.get_tensor(details["index"]))
