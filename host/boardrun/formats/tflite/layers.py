"""The layers of a TFLite model, with the multiply-accumulates that their operators define."""

import math
from collections.abc import Collection, Sequence

from boardrun.formats.table import SourceLayer
from boardrun.formats.tflite.graph import Operator, TfliteSubgraph


def name_apart(subgraphs: Sequence[TfliteSubgraph]) -> None:
    """A layer is known by the name of its output, which a file may leave out or repeat."""
    taken = {""}
    for number, subgraph in enumerate(subgraphs):
        subgraph.name = f"subgraph {number}"  # the converter refuses two of one name
        made = {tensor for operator in subgraph.operators for tensor in operator.outputs}
        for index, tensor in sorted(enumerate(subgraph.tensors), key=lambda each: each[1] not in made):
            while tensor.name in taken:
                tensor.name = f"{tensor.name} (tensor {index})" if tensor.name else f"tensor {index}"
            taken.add(tensor.name)


def source_layers(subgraphs: Sequence[TfliteSubgraph], entries: Collection[int]) -> dict[str, SourceLayer]:
    """A layer in another subgraph than the `entries` may run any number of times."""
    return {
        tensor.name: SourceLayer(operator.layer, operator.name, _macs(operator) if number in entries else None)
        for number, subgraph in enumerate(subgraphs)
        for operator in subgraph.operators
        for tensor in operator.outputs
    }


def _macs(operator: Operator) -> int | None:
    kind = operator.name
    output = operator.outputs[0].sizes
    first, second, *rest = (*(tensor.sizes if tensor else () for tensor in operator.inputs), (), ())
    if kind in ("CONV_2D", "FULLY_CONNECTED"):
        sizes = [*output, *second[1:]]
    elif kind == "DEPTHWISE_CONV_2D":
        sizes = [*output, *second[1:3]]
    elif kind == "CONV_3D":
        sizes = [*output, *second[:4]]
    elif kind == "TRANSPOSE_CONV":
        sizes = [*rest[0], *second[:3]]
    elif kind == "BATCH_MATMUL" and len(first) > 1:
        sizes = [*output, first[-2 if getattr(operator.options, "adjX", False) else -1]]
    elif kind.endswith(("LSTM", "RNN", "SVDF")):
        weights = (x for x in operator.inputs[1:] if x and len(x.shape) == 2 and not x.is_variable)
        sizes = [*first[:-1], sum(math.prod(tensor.shape) for tensor in weights)]
    else:
        return None
    return math.prod(sizes) if min(sizes, default=-1) >= 0 else None
