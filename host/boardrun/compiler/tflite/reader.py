"""Converts a TFLite model to TOSA, and keeps the names, signedness and quantization that the converter drops."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from iree.compiler import ir
from tosa_converter_for_tflite import TosaConverterDebugInfo, TosaConverterOutputFormat, tflite_flatbuffer_to_tosa_mlir

from boardrun.compiler.formats import Imported
from boardrun.compiler.state import nested
from boardrun.compiler.tflite.file import Graph, Tensor, TfliteFile, check_supported, read_tflite
from boardrun.compiler.tflite.repairs import repair_rounding, separate_dynamic_tables
from boardrun.compiler.tflite.sizes import guard_sizes
from boardrun_proto.errors import ModelError
from boardrun_proto.signature import Argument, Quantization, Signature

_ENTRY, _KEYS = "tf.entry_function", "tf_saved_model.exported_names"


def read(source: Path) -> Imported:
    file = read_tflite(source.read_bytes())
    check_supported(file)
    module = _convert(source)
    _check_operators(module.operation)
    signatures = {}
    with module.context, ir.Location.unknown():
        for graph, function in _entry_points(file, module):
            _check_order(graph, function)
            function.attributes["sym_name"] = ir.StringAttr.get(graph.function)
            type_ = function.attributes["function_type"].value
            inputs, outputs = _describe(graph.inputs, type_.inputs), _describe(graph.outputs, type_.results)
            signatures[graph.function] = Signature(graph.function, inputs, outputs)
        repair_rounding(module.operation, file.makers)
        separate_dynamic_tables(module.operation)
        guard_sizes(module.operation)
    module.operation.verify()
    return Imported(module, signatures)


def _convert(source: Path) -> Any:
    bytecode, context = io.BytesIO(), ir.Context()
    options = TosaConverterOutputFormat.Bytecode, TosaConverterDebugInfo.Enable  # the repairs need locations
    tflite_flatbuffer_to_tosa_mlir(str(source.absolute()), bytecode, *options)
    context.allow_unregistered_dialects = True  # an operator that has no conversion stays as it was
    try:
        return ir.Module.parse(bytecode.getvalue(), context)
    except ir.MLIRError as error:
        raise ModelError(f"IREE cannot read what the TFLite converter made of it. {error}") from None


def _check_operators(module: Any) -> None:
    left = set()
    for operation in nested(module):
        dialect, _, name = operation.name.partition(".")
        if operation.name == "tosa.custom":
            left.add(f"{operation.attributes['operator_name'].value} (custom)")
        elif dialect in ("tfl", "tf", "vhlo") and not name.startswith(("pseudo_", "no_value", "yield")):
            left.add(name.upper())
    if left:
        raise ModelError(
            f"the converter does not support these operators, or not with these types and shapes: "
            f"{', '.join(sorted(left))}; export the model without them"
        )


def _entry_points(file: TfliteFile, module: Any) -> list[tuple[Graph, Any]]:
    """The converter names functions after subgraphs, whose names are optional, and keeps their order."""
    functions = [view.operation for view in module.body if view.operation.name == "func.func"]
    found = {0: functions[0]}
    for function in functions:
        for key in function.attributes.get(_KEYS, ()):
            found[file.signatures[key.value].subgraph] = function
    if missing := [key for key, signature in file.signatures.items() if signature.subgraph not in found]:
        raise ModelError(f"the converter dropped the signature {missing[0]!r}; export it as a model of its own")
    return [(graph, found[number]) for number, graph in file.graphs.items()]


def _check_order(graph: Graph, function: Any) -> None:
    listed = {entry.name: entry.attr.value for entry in function.attributes.get(_ENTRY, ())}
    for side, tensors in (("inputs", graph.inputs), ("outputs", graph.outputs)):
        expected = ",".join(tensor.name for tensor in tensors)
        if listed.get(side, expected) != expected and all(tensor.name for tensor in tensors):
            raise ModelError(f"expected the {side} {expected}, but the converter made {listed[side]}")


def _describe(tensors: Sequence[Tensor], types: Sequence[Any]) -> tuple[Argument, ...]:
    def argument(tensor: Tensor, type_: Any) -> Argument:
        if not isinstance(type_, ir.RankedTensorType):
            raise ModelError(f'"{tensor.name}" has no known rank; export the model with a shape for each input')
        # Shapes come from the converter's inference, since a file can hold a stale one for an output.
        shape = tuple(None if size < 0 else size for size in type_.shape)
        is_per_tensor = len(tensor.scales) == 1 and tensor.scales[0] > 0
        quantization = Quantization(tensor.scales[0], tensor.zero_points[0]) if is_per_tensor else None
        return Argument(tensor.name, shape, tensor.dtype, quantization)

    return tuple(argument(*pair) for pair in zip(tensors, types, strict=True))
