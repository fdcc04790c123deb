"""Turns a function's calling convention and its `iree.abi.declaration` into a Signature."""

import re

from boardrun_proto import dtypes
from boardrun_proto.signature import SCALAR, TENSOR, Argument, Signature

_SCALAR_DTYPES = {"i": "int32", "I": "int64", "f": "float32", "F": "float64"}
_INPUTS = re.compile(r"\((?=%|\Z)")
_OUTPUTS = re.compile(r"\) -> \((?=%|\)\Z)")
_TENSOR = re.compile(r"tensor<((?:(?:\d{1,18}|\?)x)*)(complex<\w+>|\w+)")


def build_signature(name: str, argument_codes: str, result_codes: str, declaration: str) -> Signature:
    """Torch and ONNX modules have no declaration: only the number and kind of their values is known."""
    inputs, outputs = _listings(declaration)
    return Signature(name, _arguments("input", argument_codes, inputs), _arguments("output", result_codes, outputs))


def _listings(declaration: str) -> tuple[str, str]:
    """Of `sync func @NAME(INPUTS) -> (OUTPUTS)`. One pattern for the whole would backtrack for hours on some text."""
    arrows = list(_OUTPUTS.finditer(declaration))
    if arrows and declaration.startswith(("sync func @", "async func @")) and declaration.endswith(")"):
        head = declaration[: arrows[-1].start()]
        outputs = declaration[arrows[-1].end() : -1]
        if opening := _INPUTS.search(head):
            return head[opening.end() :], outputs
    return "", ""


def _arguments(role: str, codes: str, listing: str) -> tuple[Argument, ...]:
    entries = listing.removeprefix("%").split(", %") if listing else []
    if len(entries) != len(codes):  # IREE does not escape names, so one can defeat the split
        entries = [f"{role}{index}: " for index in range(len(codes))]
    return tuple(_argument(code, entry) for code, entry in zip(codes, entries, strict=True))


def _argument(code: str, entry: str) -> Argument:
    named_type, _, attributes = entry.partition(" {iree.")
    name, _, type_ = named_type.rpartition(": ")
    if code in _SCALAR_DTYPES:
        dtype = dtypes.BY_MLIR[type_].name if type_ in dtypes.BY_MLIR else _SCALAR_DTYPES[code]
        return Argument(name, (), dtype, kind=SCALAR)
    # StableHLO keeps signedness in the encoding attribute alone.
    tensor = _TENSOR.search(attributes.partition("abi.encoding = ")[2]) or _TENSOR.match(type_)
    if not tensor:
        return Argument(name, kind=TENSOR if type_ in ("", "!hal.buffer_view") else type_)
    shape = tuple(None if size == "?" else int(size) for size in tensor[1].split("x")[:-1])
    element = dtypes.BY_MLIR.get(tensor[2])
    return Argument(name, shape, element.name if element else None)
