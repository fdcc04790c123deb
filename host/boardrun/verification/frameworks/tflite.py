"""TFLite models in LiteRT's reference kernels. A tensor goes by its index, since names may repeat."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from boardrun.compiler.tflite.file import read_tflite
from boardrun.results.verification import Layer
from boardrun.tensors.arrays import Array
from boardrun.verification.graph import Graph, Node, Part, Rounding

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_RANDOM = re.compile(r"RANDOM|MULTINOMIAL|.*_RNG_")
# These only move or choose values, so they are exact even when they are quantized.
_EXACT = re.compile(
    r"RESHAPE|SQUEEZE|EXPAND_DIMS|TRANSPOSE$|(MIRROR_)?PAD|(UN)?PACK|SPLIT|(STRIDED_)?SLICE|GATHER|TILE|REVERSE|MAX_POOL"
    r"|ARG_|SELECT|BROADCAST_TO|(SPACE|DEPTH|BATCH)_TO|RESIZE_NEAREST|DEQUANTIZE|SHAPE|CAST|EMBEDDING_LOOKUP$"
)
_NEARLY_EXACT = re.compile(r"(DEPTHWISE_)?CONV_2D|(ADD|SUB|MUL)$")  # TOSA defines these as TFLite computes them
_FLOAT = schema.TensorType.FLOAT32
_INDEX_OPERAND = {"GATHER": 1, "EMBEDDING_LOOKUP": 0}


class Framework:
    name = f"LiteRT {version('ai-edge-litert')} (reference kernels)"

    def __init__(self, path: Path, function: str) -> None:
        self._content = content = path.read_bytes()
        self._model = schema.ModelT.InitFromPackedBuf(content)
        self._number = next(at for at, graph in read_tflite(content).graphs.items() if graph.function == function)
        self._subgraph = subgraph = self._model.subgraphs[self._number]
        self._tensors, self._operators = subgraph.tensors, subgraph.operators or []
        self._packed = cache(self._pack)
        everywhere = (self._operator(each) for graph in self._model.subgraphs for each in graph.operators or ())
        self.graph = Graph(
            list(map(self._describe, self._operators)),
            _keys(subgraph.inputs),
            _keys(subgraph.outputs),
            next(filter(_RANDOM.match, everywhere), ""),
            dict(sorted(self._table_sizes(), reverse=True)),
            {at: tuple(_numbers(self._tensors[index].shape)) for at, index in enumerate(_numbers(subgraph.inputs))},
        )

    def run(self, part: Part, inputs: Sequence[Array]) -> list[Array | None]:
        """A new interpreter each time, so that no state carries over."""
        content = self._content if self._number == 0 and part == self.graph.whole else self._packed(part)
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        given = list(zip(interpreter.get_input_details(), inputs, strict=True))
        for details, array in given:
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
        interpreter.allocate_tensors()
        for details, array in given:
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [_output(interpreter, details) for details in interpreter.get_output_details()]

    def write(self, path: Path, part: Part, values: Mapping[str, Array], fixed: Sequence[str]) -> None:
        path.write_bytes(self._pack(part, values, fixed))

    def _pack(self, part: Part, values: Mapping[str, Array] | None = None, fixed: Sequence[str] = ()) -> bytes:
        model, subgraph, places = schema.ModelT(), schema.SubGraphT(), dict[int, int]()
        model.version, model.buffers, model.operatorCodes = self._model.version, [schema.BufferT()], []

        def with_data(tensor: Any, data: bytes | None = None) -> Any:
            tensor, buffer = copy.copy(tensor), self._model.buffers[tensor.buffer]
            if data is None:  # a large model keeps it after the FlatBuffer
                data = self._content[buffer.offset :][: buffer.size] if buffer.offset > 1 else buffer.data
            tensor.buffer = 0 if data is None else len(model.buffers)
            if data is not None:
                model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
            return tensor

        def placed(indices: Any) -> list[int]:
            return [index if index < 0 else places.setdefault(index, len(places)) for index in _numbers(indices)]

        def with_code(operator: Any) -> Any:
            operator, code = copy.copy(operator), self._model.operatorCodes[operator.opcodeIndex]
            if code not in model.operatorCodes:
                model.operatorCodes.append(code)
            operator.opcodeIndex = model.operatorCodes.index(code)
            return operator

        subgraph.name, subgraph.operators = "main", [with_code(self._operators[index]) for index in part.nodes]
        subgraph.inputs = placed([int(name) for name in part.inputs if name not in fixed])
        subgraph.outputs = placed(list(map(int, part.outputs)))
        for operator in subgraph.operators:
            for side in ("inputs", "outputs", "intermediates"):
                setattr(operator, side, placed(getattr(operator, side)))
        subgraph.tensors = []
        for index in places:
            value = (values or {}).get(str(index))
            tensor = with_data(
                self._tensors[index], value.tobytes() if value is not None and str(index) in fixed else None
            )
            tensor.shape = tensor.shape if value is None else list(value.shape)
            subgraph.tensors.append(tensor)
        model.subgraphs = [subgraph]
        if any("ubgraph" in field for each in subgraph.operators for field in _option_names(each)):
            for other in map(copy.copy, self._model.subgraphs[1:]):  # an IF or a WHILE names them by number
                other.tensors, other.operators = (
                    list(map(with_data, other.tensors)),
                    list(map(with_code, other.operators or ())),
                )
                model.subgraphs.append(other)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _operator(self, operator: Any) -> str:
        code = self._model.operatorCodes[operator.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        return str(code.customCode, errors="replace") if code.customCode else _OPERATORS.get(number, str(number))

    def _describe(self, operator: Any) -> Node:
        kind, inputs, outputs = self._operator(operator), _keys(operator.inputs), _keys(operator.outputs)
        name = (self._tensors[int(outputs[0])].name or b"").decode(errors="replace") if outputs else ""
        rounding = Rounding.NONE
        if not _EXACT.match(kind) and any(_is_quantized(self._tensors[int(index)]) for index in (*inputs, *outputs)):
            rounding = Rounding.RARELY if _NEARLY_EXACT.match(kind) else Rounding.OFTEN
            rounding = (
                Rounding.HYBRID if all(self._tensors[int(index)].type == _FLOAT for index in outputs) else rounding
            )
        layer = Layer(name or f"tensor {outputs[0] if outputs else ''}", kind)
        return Node(layer, inputs, outputs, rounding, kind in ("SHAPE", "RANK"), kind == "CAST")

    def _table_sizes(self) -> Iterator[tuple[int, int]]:
        origins = {index: at for at, index in enumerate(_numbers(self._subgraph.inputs))}
        for operator in self._operators:
            kind, inputs = self._operator(operator), _numbers(operator.inputs)
            if kind in ("CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS") and inputs[0] in origins:
                origins[operator.outputs[0]] = origins[inputs[0]]
            elif (place := _INDEX_OPERAND.get(kind)) is not None and inputs[place] in origins:
                table = self._tensors[inputs[1 - place]]
                yield origins[inputs[place]], int(table.shape[getattr(operator.builtinOptions, "axis", 0)])


def _numbers(vector: Any) -> list[int]:
    return [] if vector is None else list(map(int, vector))


def _keys(indices: Any) -> tuple[str, ...]:
    return tuple(str(index) for index in _numbers(indices) if index >= 0)


def _is_quantized(tensor: Any) -> bool:
    is_narrow = tensor.type in (
        schema.TensorType.INT4,
        schema.TensorType.INT8,
        schema.TensorType.UINT8,
        schema.TensorType.INT16,
    )
    return is_narrow and tensor.quantization is not None and tensor.quantization.scale is not None


def _option_names(operator: Any) -> list[str]:
    return [
        name for options in (operator.builtinOptions, operator.builtinOptions2) if options for name in vars(options)
    ]


def _output(interpreter: Any, details: Mapping[str, Any]) -> Array:
    if 0 in details["shape"]:  # LiteRT refuses to read a tensor that has no memory
        return np.empty(details["shape"], details["dtype"])
    return np.asarray(interpreter.get_tensor(details["index"]))
