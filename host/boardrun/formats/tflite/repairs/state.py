"""State that lasts from call to call. Each variable becomes a global of the module, which `reset` restores."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from boardrun.formats.tflite.graph import Operator, TfliteSubgraph, TfliteTensor
from boardrun.formats.tflite.rewriter import TfliteNode
from boardrun.kernels.mlir.kernel import KernelWriter
from boardrun.rewriting.repairs import RefusedError
from boardrun.tensors.arrays import Array


class Variable:
    def __init__(self, node: TfliteNode, key: object, first: Array) -> None:
        self._name = f"state{node.rewriter.variables.setdefault(key, len(node.rewriter.variables))}"
        self._first = first

    def load(self, kernel: KernelWriter) -> Any:
        return kernel.load(self._name, self._first)

    def store(self, kernel: KernelWriter, value: Any) -> None:
        kernel.store(self._name, self._first, value)


def variable_tensor(node: TfliteNode, place: int) -> Variable:
    tensor = node[place]
    if not tensor.is_variable:
        raise RefusedError(f"its state, input {place}, is not a variable tensor, as LiteRT needs it to be")
    return Variable(node, tensor, _zeros(tensor))


def read_resource(node: TfliteNode) -> None:
    node.kernel(_resource(node, node.output).load, [])


def assign_resource(node: TfliteNode) -> None:
    node.kernel(_resource(node, node[1]).store, [node[1]], [])


def call_once(node: TfliteNode) -> None:
    """Its assignments become first values, so nothing is left to call."""
    for operator in node.rewriter.originals[node["initSubgraphIndex"]].operators:
        if operator.name != "VAR_HANDLE" and (operator.name != "ASSIGN_VARIABLE" or operator.inputs[1].data is None):
            raise RefusedError(
                f"it runs {operator.name} on more than constants; export the model with constant first values"
            )


OPERATORS: dict[str, Callable[[TfliteNode], None]] = {
    "VAR_HANDLE": lambda node: None,
    "CALL_ONCE": call_once,
    "READ_VARIABLE": read_resource,
    "ASSIGN_VARIABLE": assign_resource,
}


def _resource(node: TfliteNode, like: TfliteTensor) -> Variable:
    key = _key(node, node[0])
    first = _zeros(like)
    for subgraph in node.rewriter.originals:
        for operator in _initializers(node, subgraph):
            if (
                operator.name == "ASSIGN_VARIABLE"
                and _key(node, operator.inputs[0]) == key
                and operator.inputs[1].data is not None
            ):
                first = operator.inputs[1].array
    if first.shape != like.shape or -1 in like.sizes[1:]:
        raise RefusedError("its variable changes its shape; export the model with a fixed one")
    return Variable(node, key, (first ^ 0x80).view(np.int8) if first.dtype == np.uint8 else first)


def _initializers(node: TfliteNode, subgraph: TfliteSubgraph) -> Iterator[Operator]:
    for operator in subgraph.operators:
        if operator.name == "CALL_ONCE":
            yield from node.rewriter.originals[operator.options.initSubgraphIndex].operators


def _key(node: TfliteNode, handle: TfliteTensor) -> tuple[bytes, bytes]:
    for operator in (operator for subgraph in node.rewriter.originals for operator in subgraph.operators):
        if operator.name == "VAR_HANDLE" and operator.outputs[0] is handle:
            return operator.options.container or b"", operator.options.sharedName or b""
    raise RefusedError("its variable is passed in from another subgraph; export the model without that loop")


def _zeros(tensor: TfliteTensor) -> Array:
    return np.full(tensor.shape, tensor.zero_point if tensor.scales and tensor.dtype == "int8" else 0, tensor.dtype)
