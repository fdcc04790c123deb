"""The kinds of source file. A new one is a reader module and a line in FORMATS."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from boardrun_proto.signature import Signature


@dataclass(frozen=True)
class Format:
    reader: str  # a module with `read(source: Path) -> Imported`, for the importer's process alone
    extra: str
    packages: Mapping[str, str]  # the distribution of each module that must be installed
    has_layers: bool = True  # then the reader has `suspects(source)` too


@dataclass(frozen=True)
class Imported:
    module: Any  # an iree.compiler.ir.Module
    # What the source says of its functions, beyond their MLIR types.
    signatures: Mapping[str, Signature] = field(default_factory=dict)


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
