"""A TFLite model as objects that can be changed, and written back."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from boardrun.tensors.arrays import Array, from_bytes, to_bytes, type_of
from boardrun_proto.dtypes import TensorType

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


@dataclass(eq=False)
class TfliteTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]  # as it is stored, with some number for each dynamic size
    signature: tuple[int, ...] = ()  # the shape with -1 for each dynamic size, if it has one
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0  # along which there are several scales
    data: Any = None  # the bytes of a constant
    is_variable: bool = False
    was_unsigned: bool = False  # then it is stored 128 lower, as int8
    stored: Any = field(default_factory=schema.TensorT, repr=False)  # for the fields that nothing here changes

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.signature or self.shape

    @property
    def array(self) -> Any:
        """None unless it is a constant."""
        return None if self.data is None else from_bytes(memoryview(self.data), TensorType(self.dtype, self.shape))

    def fill(self, array: Array) -> "TfliteTensor":
        self.dtype, self.shape, self.signature, self.data = type_of(array).dtype, array.shape, (), to_bytes(array)
        return self

    def __str__(self) -> str:
        sizes = ", ".join("?" if size < 0 else str(size) for size in self.sizes)
        type_ = f"{'uint8' if self.was_unsigned else self.dtype}[{sizes}]"
        return type_ if self.data is None else f"constant {type_}"


@dataclass(eq=False)
class Operator:
    name: str  # that of a builtin operator, or a custom one's own
    inputs: list[Any]  # None stands for an optional tensor that is left out
    outputs: list[TfliteTensor]
    options: Any = None  # an object of the schema, or the bytes of a custom operator's
    intermediates: Sequence[TfliteTensor] = ()
    version: int = 1

    @property
    def layer(self) -> str:
        return next((tensor.name for tensor in (*self.outputs, *self.inputs) if tensor), "")


@dataclass(eq=False)
class TfliteSubgraph:
    name: str
    inputs: list[TfliteTensor]
    outputs: list[TfliteTensor]
    operators: list[Operator]
    tensors: Sequence[TfliteTensor] = ()  # in the order of the file that it came from
    signatures: list[tuple[str, dict[str, TfliteTensor], dict[str, TfliteTensor]]] = field(default_factory=list)


def load(content: bytes) -> list[TfliteSubgraph]:
    model = schema.ModelT.InitFromPackedBuf(content)

    def tensor(stored: Any) -> TfliteTensor:
        buffer, quantization = model.buffers[stored.buffer], stored.quantization or schema.QuantizationParametersT()
        # A large model keeps the data after the FlatBuffer.
        data = memoryview(content)[buffer.offset :][: buffer.size] if buffer.offset > 1 else buffer.data
        scales, zero_points = _listed(quantization.scale), _listed(quantization.zeroPoint)
        if len(zero_points) < 2:
            zero_points = (zero_points or (0,)) * len(scales)
        return TfliteTensor(
            name=_text(stored.name),
            dtype=_DTYPES.get(stored.type, ""),
            shape=_listed(stored.shape),
            signature=_listed(stored.shapeSignature),
            scales=scales,
            zero_points=zero_points,
            axis=quantization.quantizedDimension,
            data=data if data is not None and len(data) else None,
            is_variable=stored.isVariable,
            stored=stored,
        )

    def subgraph(stored: Any) -> TfliteSubgraph:
        def picked(indices: Any) -> list[Any]:
            return [tensors[index] if index >= 0 else None for index in _listed(indices)]

        def operator(each: Any) -> Operator:
            code = model.operatorCodes[each.opcodeIndex]
            number = max(code.builtinCode, code.deprecatedBuiltinCode)
            options = each.builtinOptions or each.builtinOptions2
            name = _OPERATORS.get(number, f"operator {number}")
            if name == "CUSTOM":
                name, options = _text(code.customCode), bytes(_listed(each.customOptions))
            return Operator(
                name, picked(each.inputs), picked(each.outputs), options, picked(each.intermediates), code.version
            )

        tensors = list(map(tensor, stored.tensors or ()))
        operators = list(map(operator, stored.operators or ()))
        computed = {*picked(stored.inputs), *(output for each in operators for output in each.outputs)}
        for empty in (each for each in tensors if 0 in each.shape and each not in computed):
            empty.data = b""
        return TfliteSubgraph(_text(stored.name), picked(stored.inputs), picked(stored.outputs), operators, tensors)

    subgraphs = list(map(subgraph, model.subgraphs))
    for signature in model.signatureDefs or ():
        own = subgraphs[signature.subgraphIndex]
        inputs, outputs = (
            {_text(each.name): own.tensors[each.tensorIndex] for each in side or ()}
            for side in (signature.inputs, signature.outputs)
        )
        own.signatures.append((_text(signature.signatureKey), inputs, outputs))
    return subgraphs


def save(subgraphs: Iterable[TfliteSubgraph]) -> bytes:
    """Each subgraph gets the tensors that it uses."""
    model, codes = schema.ModelT(), dict[tuple[str, int, bool], int]()
    model.version, model.buffers, model.subgraphs, model.signatureDefs = 3, [schema.BufferT()], [], []
    for subgraph in subgraphs:
        places: dict[TfliteTensor, int] = {}

        def placed(tensors: Iterable[TfliteTensor | None], places: dict[TfliteTensor, int] = places) -> list[int]:
            return [places.setdefault(tensor, len(places)) if tensor else -1 for tensor in tensors]

        stored = schema.SubGraphT(inputs=placed(subgraph.inputs), outputs=placed(subgraph.outputs), operators=[])
        for each in subgraph.operators:
            code = codes.setdefault((each.name, each.version, isinstance(each.options, bytes)), len(codes))
            stored.operators.append(
                _with_options(schema.OperatorT(code, placed(each.inputs), placed(each.outputs)), each.options)
            )
            stored.operators[-1].intermediates = placed(each.intermediates) or None
        for key, *sides in subgraph.signatures:
            maps = ([schema.TensorMapT(name, places[tensor]) for name, tensor in side.items()] for side in sides)
            model.signatureDefs.append(
                schema.SignatureDefT(*maps, signatureKey=key, subgraphIndex=len(model.subgraphs))
            )
        stored.name, stored.tensors = subgraph.name, [_stored(tensor, model.buffers) for tensor in places]
        model.subgraphs.append(stored)
    model.operatorCodes = [_code(*key) for key in codes]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def used_subgraphs(operator: Operator) -> list[int]:
    """Those that an operator such as IF or WHILE runs."""
    options = getattr(operator.options, "__dict__", {})
    return [number for name, number in options.items() if "subgraph" in name.lower()]


def _stored(tensor: TfliteTensor, buffers: list[Any]) -> Any:
    stored = copy.copy(tensor.stored)
    stored.name, stored.isVariable = tensor.name, tensor.is_variable
    stored.type = getattr(schema.TensorType, tensor.dtype.upper())
    stored.shape, stored.shapeSignature, stored.quantization = list(tensor.shape), list(tensor.signature) or None, None
    if tensor.scales:
        stored.quantization = copy.copy(tensor.stored.quantization) or schema.QuantizationParametersT()
        stored.quantization.scale, stored.quantization.zeroPoint = list(tensor.scales), list(tensor.zero_points)
        stored.quantization.quantizedDimension = tensor.axis
    stored.buffer = 0 if tensor.data is None else len(buffers)
    if tensor.data is not None:
        buffers.append(schema.BufferT(data=np.frombuffer(tensor.data, np.uint8)))
    return stored


def _with_options(stored: Any, options: Any) -> Any:
    kind = type(options).__name__.removesuffix("T")
    if isinstance(options, bytes):
        stored.customOptions = list(options)
    elif hasattr(schema.BuiltinOptions, kind):
        stored.builtinOptionsType, stored.builtinOptions = getattr(schema.BuiltinOptions, kind), options
    elif options:
        stored.builtinOptions2Type, stored.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), options
    return stored


def _code(name: str, version: int, is_custom: bool) -> Any:
    number = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else name)
    return schema.OperatorCodeT(min(number, 127), name if is_custom else None, version, number)


def _listed(vector: Any) -> tuple[Any, ...]:
    return () if vector is None else tuple(np.asarray(vector).tolist())


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
