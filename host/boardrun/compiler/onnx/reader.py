"""Reads an ONNX model into MLIR, and keeps the names, signedness and linked dimensions that IREE drops."""

import re
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from iree.compiler import ir
from iree.compiler.extras import onnx_importer

from boardrun.compiler.formats import Imported
from boardrun.compiler.onnx.broadcast import StretchMarker, fill_stretches
from boardrun.compiler.onnx.data_files import data_file_names
from boardrun.compiler.onnx.graphs import rewrite
from boardrun.compiler.onnx.powers import PowerMender
from boardrun.compiler.onnx.shapes import describe, describe_output, drop_doubtful_sizes
from boardrun.compiler.onnx.unsigned import widen_division
from boardrun_proto.errors import ModelError
from boardrun_proto.signature import Signature
from boardrun_proto.text import format_bytes

# IREE lacks older forms of common operators, such as Unsqueeze with its axes in an attribute.
_OLDEST_OPSET = 17
_MAX_BYTES = onnx.checker.MAXIMUM_PROTOBUF
# The function's name becomes part of symbols and file names, and IREE reads "." and "$" in it.
_FUNCTION_NAME = re.compile(r"[A-Za-z][\w-]{0,99}", re.ASCII)


def read(source: Path) -> Imported:
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ModelError("expected an ONNX model, got a truncated file or one of another kind") from None
    if not model.graph.output:
        raise ModelError("expected an ONNX model, got a file without a graph that has outputs")
    _load_data_files(model, source)
    _tidy(model)
    declared = [deepcopy(output) for output in model.graph.output]
    drop_doubtful_sizes(model)
    model = onnx.shape_inference.infer_shapes(_upgrade(model), data_prop=True)

    graph = model.graph
    outputs = tuple(map(describe_output, graph.output, declared))
    signature = Signature(graph.name, tuple(map(describe, graph.input)), outputs)
    rewrite(graph, widen_division)
    rewrite(graph, PowerMender(graph).mend)
    rewrite(graph, StretchMarker().mark)
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=ir.Context())
    onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    fill_stretches(module)
    module.operation.verify()
    return Imported(module, {graph.name: signature})


def _load_data_files(model: onnx.ModelProto, source: Path) -> None:
    paths = {name: source.parent / name for name in data_file_names(model)}
    for name, path in paths.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ModelError(f"its data file {name!r} is outside the model's folder")
        if not path.is_file():
            raise ModelError(f"its data file {path} is missing; copy it along with the model")
    size = sum(path.stat().st_size for path in (source, *paths.values()))
    if size > _MAX_BYTES:
        raise ModelError(
            f"expected at most {format_bytes(_MAX_BYTES)} with its data, got {format_bytes(size)}; "
            "convert it with `iree-import-onnx --large-model --externalize-params`, and load the .mlir"
        )
    onnx.load_external_data_for_model(model, str(source.parent))


def _tidy(model: onnx.ModelProto) -> None:
    graph = model.graph
    if not (isinstance(graph.name, str) and _FUNCTION_NAME.fullmatch(graph.name)):
        graph.name = "main"
    # Before IR version 4, every initializer had to be listed as an input too.
    model.ir_version = max(model.ir_version, 4)
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    del graph.input[:]
    graph.input.extend(inputs)
    for value in (*graph.input, *graph.output):
        if not value.type.HasField("tensor_type"):
            found = (value.type.WhichOneof("value") or "no_type").replace("_", " ")
            raise ModelError(f'"{value.name}" has {found}; only tensors can be inputs and outputs')


def _upgrade(model: onnx.ModelProto) -> onnx.ModelProto:
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    if any(opset.domain in ("", "ai.onnx") and opset.version < _OLDEST_OPSET for opset in model.opset_import):
        # The converter lacks some operators. IREE may know their old form, and else names them.
        with suppress(RuntimeError, onnx.version_converter.ConvertError):
            return onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    return model
