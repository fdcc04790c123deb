"""A TFLite model as objects that can be changed, and written back."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from boardrun.tensors.arrays import Array, from_bytes, to_bytes, type_of
from boardrun_proto.dtypes import TensorType

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OperatorCode = tuple[str, int, bool]  # its name, its version, and whether it is custom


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
        """Its values, or None unless it is a constant."""
        return None if self.data is None else from_bytes(memoryview(self.data), TensorType(self.dtype, self.shape))

    def fill(self, array: Array) -> "TfliteTensor":
        self.dtype = type_of(array).dtype
        self.shape = array.shape
        self.signature = ()
        self.data = to_bytes(array)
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
    subgraphs = [_load_subgraph(stored, model, content) for stored in model.subgraphs]
    for signature in model.signatureDefs or ():
        own = subgraphs[signature.subgraphIndex]
        inputs = {_text(each.name): own.tensors[each.tensorIndex] for each in signature.inputs or ()}
        outputs = {_text(each.name): own.tensors[each.tensorIndex] for each in signature.outputs or ()}
        own.signatures.append((_text(signature.signatureKey), inputs, outputs))
    return subgraphs


def save(subgraphs: Iterable[TfliteSubgraph]) -> bytes:
    """Returns a .tflite file, in which each subgraph has only the tensors that it uses."""
    model = schema.ModelT()
    model.version = 3
    model.buffers = [schema.BufferT()]  # the first is empty, for every tensor that is no constant
    model.subgraphs = []
    model.signatureDefs = []
    codes: dict[_OperatorCode, int] = {}
    for subgraph in subgraphs:
        _add_subgraph(model, subgraph, codes)
    model.operatorCodes = [_code(*key) for key in codes]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def used_subgraphs(operator: Operator) -> list[int]:
    """Returns the numbers of the subgraphs that an operator such as IF or WHILE runs."""
    options = getattr(operator.options, "__dict__", {})
    return [number for name, number in options.items() if "subgraph" in name.lower()]


def _load_subgraph(stored: Any, model: Any, content: bytes) -> TfliteSubgraph:
    tensors = [_load_tensor(each, model, content) for each in stored.tensors or ()]
    operators = [_load_operator(each, model, tensors) for each in stored.operators or ()]
    inputs = _picked(tensors, stored.inputs)
    computed = {*inputs, *(output for each in operators for output in each.outputs)}
    for tensor in tensors:
        if 0 in tensor.shape and tensor not in computed:  # an empty constant
            tensor.data = b""
    return TfliteSubgraph(_text(stored.name), inputs, _picked(tensors, stored.outputs), operators, tensors)


def _load_tensor(stored: Any, model: Any, content: bytes) -> TfliteTensor:
    buffer = model.buffers[stored.buffer]
    # A large model keeps the data after the FlatBuffer.
    data = memoryview(content)[buffer.offset :][: buffer.size] if buffer.offset > 1 else buffer.data
    quantization = stored.quantization or schema.QuantizationParametersT()
    scales = _listed(quantization.scale)
    zero_points = _listed(quantization.zeroPoint)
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


def _load_operator(stored: Any, model: Any, tensors: Sequence[TfliteTensor]) -> Operator:
    code = model.operatorCodes[stored.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    name = _OPERATORS.get(number, f"operator {number}")
    options = stored.builtinOptions or stored.builtinOptions2
    if name == "CUSTOM":
        name = _text(code.customCode)
        options = bytes(_listed(stored.customOptions))
    inputs, outputs = _picked(tensors, stored.inputs), _picked(tensors, stored.outputs)
    return Operator(name, inputs, outputs, options, _picked(tensors, stored.intermediates), code.version)


def _picked(tensors: Sequence[TfliteTensor], indices: Any) -> list[Any]:
    """A negative index stands for a tensor that is left out, which becomes None."""
    return [tensors[index] if index >= 0 else None for index in _listed(indices)]


def _add_subgraph(model: Any, subgraph: TfliteSubgraph, codes: dict[_OperatorCode, int]) -> None:
    """Adds it to the model, with its signatures and buffers. A new kind of operator gets a number in `codes`."""
    places: dict[TfliteTensor, int] = {}

    def placed(tensors: Iterable[TfliteTensor | None]) -> list[int]:
        return [places.setdefault(tensor, len(places)) if tensor else -1 for tensor in tensors]

    def aliases(tensors: Mapping[str, TfliteTensor]) -> list[Any]:
        return [schema.TensorMapT(name, places[tensor]) for name, tensor in tensors.items()]

    stored = schema.SubGraphT(inputs=placed(subgraph.inputs), outputs=placed(subgraph.outputs), operators=[])
    for each in subgraph.operators:
        is_custom = isinstance(each.options, bytes)
        code = codes.setdefault((each.name, each.version, is_custom), len(codes))
        operator = schema.OperatorT(code, placed(each.inputs), placed(each.outputs))
        operator.intermediates = placed(each.intermediates) or None
        stored.operators.append(_with_options(operator, each.options))
    number = len(model.subgraphs)
    for key, inputs, outputs in subgraph.signatures:
        signature = schema.SignatureDefT(aliases(inputs), aliases(outputs), signatureKey=key, subgraphIndex=number)
        model.signatureDefs.append(signature)
    stored.name = subgraph.name
    stored.tensors = [_stored(tensor, model.buffers) for tensor in places]
    model.subgraphs.append(stored)


def _stored(tensor: TfliteTensor, buffers: list[Any]) -> Any:
    stored = copy.copy(tensor.stored)
    stored.name = tensor.name
    stored.isVariable = tensor.is_variable
    stored.type = getattr(schema.TensorType, tensor.dtype.upper())
    stored.shape = list(tensor.shape)
    stored.shapeSignature = list(tensor.signature) or None
    stored.quantization = None
    if tensor.scales:
        stored.quantization = copy.copy(tensor.stored.quantization) or schema.QuantizationParametersT()
        stored.quantization.scale = list(tensor.scales)
        stored.quantization.zeroPoint = list(tensor.zero_points)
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
        stored.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        stored.builtinOptions = options
    elif options:
        stored.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
        stored.builtinOptions2 = options
    return stored


def _code(name: str, version: int, is_custom: bool) -> Any:
    number = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else name)
    return schema.OperatorCodeT(min(number, 127), name if is_custom else None, version, number)


def _listed(vector: Any) -> tuple[Any, ...]:
    return () if vector is None else tuple(np.asarray(vector).tolist())


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
