"""From a program to an ONNX model, whose nodes keep the names of their layers."""

import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx

from boardrun.formats.torch.loading import layer_number
from boardrun.formats.torch.module import TorchModule
from boardrun.formats.torch.program import FUNCTION, Program
from boardrun_proto.errors import ModelError
from boardrun_proto.text import format_bytes, shorten

_MAX_BYTES = 2**31 - 2**24  # an ONNX file holds 2 GiB, and some of that is the graph
_STACK_TRACE = "pkg.torch.onnx.stack_trace"


def convert(module: TorchModule, fixed: Mapping[str, int], path: Path) -> dict[str, str]:
    """Saves the module's `export_function` as ONNX. Returns the name of each node's layer, by the node's own."""
    program = module.program
    _check_size(module)
    try:
        converted = torch.onnx.export(module.export_function(fixed), (), dynamo=True, optimize=False, verbose=False)
        assert converted and converted.exported_program
        _check_nothing_is_lost(converted.exported_program)
        converted.optimize()
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        raise _explained(error, program) from None
    graph = converted.model.graph
    graph.name = FUNCTION
    _name_sizes(graph, program, fixed)
    layers = _name_nodes(graph, program)
    converted.save(path, external_data=False)
    return layers


def _check_size(module: TorchModule) -> None:
    storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in module.tensors.values()}
    size = sum(storage.nbytes() for storage in storages.values())
    if size > _MAX_BYTES:
        raise ModelError(f"expected at most {format_bytes(_MAX_BYTES)} of weights, got {format_bytes(size)}")


def _check_nothing_is_lost(exported: torch.export.ExportedProgram) -> None:
    """The exporter drops an update without a word. None is left unless an operator hides that it writes."""
    signature = exported.graph_signature
    if signature.buffers_to_mutate or signature.user_inputs_to_mutate:
        raise ModelError("one of its operators changes a tensor without declaring that; update the tensor with copy_")


def _name_sizes(graph: Any, program: Program, fixed: Mapping[str, int]) -> None:
    """Gives the inputs' dynamic sizes the program's names, since those of the new trace mean nothing to a user."""
    for value, argument in zip(graph.inputs, program.inputs, strict=False):
        shape = value.shape.copy()
        for axis, size in enumerate(argument.shape or ()):
            if not isinstance(size, str) or size in fixed:
                continue
            if isinstance(shape[axis], int):
                raise ModelError(
                    f"PyTorch can convert it to ONNX only for one size of {size} at a time; "
                    f"give --dims {size}=SIZE, or dims= in Python"
                )
            shape[axis] = size
        value.shape = shape


def _name_nodes(graph: Any, program: Program) -> dict[str, str]:
    """A node that the exporter or its optimizer has added belongs to the layer before it, or else to the next."""
    numbers = {node: layer_number(node.metadata_props.get(_STACK_TRACE)) for node in graph}

    def inherit(node: Any, neighbours: Sequence[Any]) -> None:
        if numbers[node] is None:
            numbers[node] = next((numbers[each] for each in neighbours if numbers.get(each) is not None), None)

    for node in graph:
        inherit(node, node.predecessors())
    for node in reversed(graph):
        inherit(node, node.successors())
    layers = {}
    for place, (node, number) in enumerate(numbers.items()):
        node.name = f"node_{place}"
        layers[node.name] = FUNCTION if number is None else program.layers[number].name
    for node in graph.all_nodes():
        node.metadata_props.clear()
    return layers


def _explained(error: BaseException, program: Program) -> ModelError:
    """PyTorch's own message is pages long, and names its node. That node is in the frames that were translating it."""
    number = None
    while True:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            node = frame.f_locals.get("node")
            if isinstance(node, fx.Node) and (found := layer_number(node.stack_trace)) is not None:
                number = found
        if not error.__cause__:
            break
        error = error.__cause__
    reason = shorten(str(error).strip().partition("\n")[0] or repr(error))
    if number is None:
        return ModelError(f"PyTorch cannot convert it to ONNX: {reason}")
    layer = program.layers[number]
    return ModelError(
        f'PyTorch cannot convert {layer.operator} in "{layer.name}" to ONNX: {reason}\n'
        "Write that layer with other operators, or end the module before it and do the rest on the host."
    )
