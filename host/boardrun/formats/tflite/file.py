"""What a .tflite file says of its entry points. It needs neither the converter nor LiteRT."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from boardrun_proto.errors import ModelError
from boardrun_proto.vmfb.flatbuffer import Table

# The tables of TFLite's schema.fbs, each up to the last field that is read.
_Model = IntEnum("_Model", "version codes subgraphs description buffers metadata_buffer metadata signatures", start=0)
_Subgraph = IntEnum("_Subgraph", "tensors inputs outputs", start=0)
_Tensor = IntEnum("_Tensor", "shape type buffer label quantization is_variable sparsity shape_signature", start=0)
_Quantization = IntEnum("_Quantization", "min max scale zero_point details_type details dimension", start=0)
_Signature = IntEnum("_Signature", "inputs outputs key tag subgraph", start=0)
_Alias = IntEnum("_Alias", "label tensor", start=0)
_TYPES = (
    *("float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8"),
    *("float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4", "bfloat16"),
)
_NOT_NUMBERS = ("string", "variant")
_FUNCTION_NAME = re.compile(r"(?!main$|subgraph\d+$)[A-Za-z]\w{0,99}", re.ASCII)


@dataclass(frozen=True)
class Tensor:
    index: int
    name: str
    dtype: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]  # -1 is any size
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    quantized_dimension: int
    is_variable: bool


@dataclass(frozen=True)
class Graph:
    """A subgraph that can be called, and the function that it becomes."""

    function: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True)
class SignatureDef:
    subgraph: int
    inputs: Mapping[str, int]  # the index of a tensor, by the signature's name for it
    outputs: Mapping[str, int]


@dataclass(frozen=True)
class TfliteFile:
    graphs: Mapping[int, Graph]  # the first subgraph and those with a signature, by index
    signatures: Mapping[str, SignatureDef]
    tensors: tuple[Tensor, ...]  # of every subgraph

    @property
    def stored_shapes(self) -> dict[str, list[tuple[int, ...]]]:
        """The shapes that LiteRT starts with, for each function that has dynamic inputs."""
        dynamic = (graph for graph in self.graphs.values() if any(-1 in each.shape_signature for each in graph.inputs))
        return {graph.function: [tensor.shape for tensor in graph.inputs] for graph in dynamic}


def read_tflite(content: bytes) -> TfliteFile:
    if content[4:8] != b"TFL3":
        raise ModelError("expected a TFLite model, got a file of another kind")
    try:
        return _read(Table.root(content))
    except (ValueError, LookupError):
        raise ModelError("expected a TFLite model, got a truncated or damaged file") from None


def check_supported(file: TfliteFile) -> None:
    """Refuses a tensor that no device can hold."""
    for tensor in file.tensors:
        if tensor.dtype in _NOT_NUMBERS or tensor.dtype not in _TYPES:
            raise ModelError(
                f'"{tensor.name}" is a {tensor.dtype} tensor, which IREE lacks; export the model without that part'
            )


def _read(model: Table) -> TfliteFile:
    subgraphs = model.tables(_Model.subgraphs)
    tensors = [
        {index: _tensor(index, table) for index, table in enumerate(subgraph.tables(_Subgraph.tensors))}
        for subgraph in subgraphs
    ]

    def graph(number: int, function: str) -> Graph:
        def side(field: int) -> tuple[Tensor, ...]:
            return tuple(tensors[number][index] for index in _numbers(subgraphs[number], field, "<i4"))

        return Graph(function, side(_Subgraph.inputs), side(_Subgraph.outputs))

    graphs, signatures = {0: graph(0, "main")}, {}
    for table in model.tables(_Model.signatures):
        key, number = table.string(_Signature.key), table.unsigned(_Signature.subgraph)
        called = graphs.setdefault(number, graph(number, key if _FUNCTION_NAME.fullmatch(key) else f"subgraph{number}"))
        signatures[key] = SignatureDef(
            number,
            _aliases(table.tables(_Signature.inputs), called.inputs),
            _aliases(table.tables(_Signature.outputs), called.outputs),
        )
    return TfliteFile(graphs, signatures, tuple(tensor for each in tensors for tensor in each.values()))


def _aliases(tables: list[Table], tensors: tuple[Tensor, ...]) -> dict[str, int]:
    aliases = {table.string(_Alias.label): table.unsigned(_Alias.tensor) for table in tables}
    if not set(aliases.values()) <= {tensor.index for tensor in tensors}:
        raise ValueError("a signature names a tensor that its subgraph does not pass")
    return dict(sorted(aliases.items()))


def _tensor(index: int, table: Table) -> Tensor:
    shape, type_ = _numbers(table, _Tensor.shape, "<i4"), table.unsigned(_Tensor.type, 1)
    quantization = table.table(_Tensor.quantization)
    scales = _numbers(quantization, _Quantization.scale, "<f4")
    zero_points = _numbers(quantization, _Quantization.zero_point, "<i8") if scales else ()
    if scales and len(zero_points) not in (1, len(scales)):
        raise ValueError("scales and zero points do not pair up")
    return Tensor(
        index,
        table.string(_Tensor.label),
        _TYPES[type_] if type_ < len(_TYPES) else f"type {type_}",
        shape,
        _numbers(table, _Tensor.shape_signature, "<i4") or shape,
        scales,
        zero_points,
        quantization.unsigned(_Quantization.dimension) if quantization and scales else 0,
        bool(table.unsigned(_Tensor.is_variable, 1)),
    )


def _numbers(table: Table | None, field: int, dtype: str) -> tuple[Any, ...]:
    return tuple(np.frombuffer(table.packed(field, np.dtype(dtype).itemsize), dtype).tolist()) if table else ()
