"""Walks an ONNX graph together with the graphs inside its If, Loop and Scan nodes."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count

import onnx

from boardrun.formats.onnx.values import Shape, shape_of

_numbers = count()  # keeps new names apart across graphs and rewrites


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The inner ones first, so that a caller may replace the nodes that hold them."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)
    yield graph


def used_names(node: onnx.NodeProto) -> Iterator[str]:
    """Yields what the node reads, and what the graphs inside it read or return."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from used_names(inner)
        yield from (value.name for value in attribute.g.output)


class Scope:
    """The tensors that one graph's nodes can use, as shape inference found them."""

    def __init__(self, graph: onnx.GraphProto, outer: "Scope | None") -> None:
        self._graph = graph
        self.types: dict[str, onnx.TypeProto.Tensor] = dict(outer.types) if outer else {}
        self.types |= {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.output, *graph.input)}
        for tensor in graph.initializer:
            self.types[tensor.name] = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims).tensor_type

    def shape(self, name: str) -> Shape | None:
        if name not in self.types:
            return None
        return shape_of(self.types[name])

    def declare(self, elem_type: int, shape: Shape | None) -> str:
        """Returns the name of a new tensor."""
        name = f"boardrun value {next(_numbers)}"
        value = onnx.helper.make_tensor_value_info(name, elem_type, shape)
        self._graph.value_info.append(value)
        self.types[name] = value.type.tensor_type
        return name


def rewrite(
    graph: onnx.GraphProto,
    replace: Callable[[onnx.NodeProto, Scope], Iterable[onnx.NodeProto]],
    outer: Scope | None = None,
) -> None:
    """Puts what `replace` yields in the place of each standard operator."""
    scope = Scope(graph, outer)
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rewrite(attribute.g, replace, scope)
        nodes.extend(replace(node, scope) if node.domain in ("", "ai.onnx") else [node])
    del graph.node[:]
    graph.node.extend(nodes)
