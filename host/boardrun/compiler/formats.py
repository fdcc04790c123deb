"""The kinds of source file. A new one is a reader module and a line in FORMATS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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


class SourceLayer(NamedTuple):
    name: str | int  # a number is a line of the source itself, whose file may go by any name
    operator: str
    macs: int | None = None  # multiply-accumulates, where the source tells


@dataclass(frozen=True)
class Imported:
    module: Any  # an iree.compiler.ir.Module
    # What the source says of its functions, beyond their MLIR types.
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    # By what stands for each in MLIR's locations: a name, or FILE:LINE.
    layers: Mapping[str, SourceLayer] = field(default_factory=dict)
    stored_shapes: Shapes = field(default_factory=dict)  # those that the framework takes for dynamic inputs


# Files that hold no graph which can be read without the code of their model.
_EXPORT = 'torch.onnx.export({}, "model.onnx")'
EXPORT_LINES = {
    **dict.fromkeys(
        (".pt", ".pth"),
        (
            "model = YourModel().eval(); model.load_state_dict(torch.load({!r}))",
            _EXPORT.format("model, (example_input,)"),
        ),
    ),
    ".pt2": ("program = torch.export.load({!r})", _EXPORT.format("program, ()")),
    ".safetensors": (
        "model = YourModel().eval(); safetensors.torch.load_model(model, {!r})",
        _EXPORT.format("model, (example_input,)"),
    ),
}
_COMPILER = {"iree.compiler": "iree-base-compiler"}
_MLIR = Format("boardrun.compiler.mlir_reader", "compile", _COMPILER, has_layers=False)
FORMATS = {
    ".mlir": _MLIR,
    ".mlirbc": _MLIR,
    ".onnx": Format("boardrun.compiler.onnx.reader", "onnx", _COMPILER | {"onnx": "onnx"}),
    ".tflite": Format(
        "boardrun.compiler.tflite.reader",
        "tflite",
        _COMPILER | {"tosa_converter_for_tflite": "tosa-converter-for-tflite", "ai_edge_litert": "ai-edge-litert"},
    ),
}
