"""The kinds of source file. A new one is a reader module and a line in FORMATS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from boardrun_proto.signature import Signature

# For some functions, the shape to compile each input for. None leaves a size, or a whole input, as it is.
Shapes = Mapping[str, Sequence[Sequence[int | None] | None]]


@dataclass(frozen=True)
class Format:
    reader: str  # a module with `read(source: Path, shapes: Shapes) -> Imported`, for subprocesses alone
    extra: str
    packages: Mapping[str, str]  # the distribution of each module that must be installed
    has_layers: bool = True  # then the reader has `suspects(source, shapes)` too
    has_size_checks: bool = True  # whether the reader makes a call fail whose dynamic sizes do not fit each other


class SourceLayer(NamedTuple):
    name: str | int  # a number is a line of the source itself, whose file may go by any name
    operator: str
    macs: int | None = None  # multiply-accumulates, where the source tells

    @property
    def description(self) -> str:
        place = f"at line {self.name}" if isinstance(self.name, int) else f'in "{self.name}"'
        return f"{self.operator} {place}"


@dataclass(frozen=True)
class Imported:
    module: Any  # an iree.compiler.ir.Module
    # What the source says of its functions, beyond their MLIR types.
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    # By what stands for each in MLIR's locations: a name, or FILE:LINE.
    layers: Mapping[str, SourceLayer] = field(default_factory=dict)
    stored_shapes: Shapes = field(default_factory=dict)  # those that the framework takes for dynamic inputs


# Files that hold no graph which can be read without the code of their model, and the Python that exports each.
_NEW_MODEL = "model = YourModel().eval()"
_EXPORT_MODEL = 'torch.onnx.export(model, (example_input,), "model.onnx")'
_EXPORT_STATE_DICT = _NEW_MODEL + "; model.load_state_dict(torch.load({!r}))", _EXPORT_MODEL
EXPORT_LINES = {
    ".pt": _EXPORT_STATE_DICT,
    ".pth": _EXPORT_STATE_DICT,
    ".pt2": ("program = torch.export.load({!r})", 'torch.onnx.export(program, (), "model.onnx")'),
    ".safetensors": (_NEW_MODEL + "; safetensors.torch.load_model(model, {!r})", _EXPORT_MODEL),
}
_COMPILER = {"iree.compiler": "iree-base-compiler"}
_MLIR = Format("boardrun.formats.mlir.reader", "compile", _COMPILER, has_layers=False, has_size_checks=False)
FORMATS = {
    ".mlir": _MLIR,
    ".mlirbc": _MLIR,
    ".onnx": Format("boardrun.formats.onnx.reader", "onnx", _COMPILER | {"onnx": "onnx"}),
    ".tflite": Format(
        "boardrun.formats.tflite.reader",
        "tflite",
        _COMPILER | {"tosa_converter_for_tflite": "tosa-converter-for-tflite", "ai_edge_litert": "ai-edge-litert"},
    ),
}


def format_of(source: Path) -> Format:
    return FORMATS[source.suffix.lower()]


def reader_of(source: Path) -> Any:
    """It imports IREE's compiler, so only subprocesses call it."""
    return import_module(format_of(source).reader)
