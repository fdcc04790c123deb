"""The values of operands that a model computes from its static sizes, such as twice an image's height."""

from dataclasses import replace
from typing import Any

import numpy as np

from boardrun.compiler.tflite.graph import Subgraph, Tensor, save

_PICKERS = ("GATHER", "SLICE", "STRIDED_SLICE", "UNPACK")
_FOLDED = (*_PICKERS, "ADD", "CAST", "CONCATENATION", "DIV", "FLOOR_DIV", "MUL", "PACK", "RANGE", "RESHAPE", "SUB")


def fold(subgraph: Subgraph, tensor: Tensor, is_picked_from: bool = False) -> Any:
    """None unless it is the same in every call. A shape that is picked from may have -1 for a dynamic size."""
    maker = next((each for each in subgraph.operators if tensor in each.outputs), None)
    if tensor.data is not None or maker is None:
        return tensor.array
    if maker.name in ("RANK", "SHAPE"):
        sizes = maker.inputs[0].sizes
        value = np.array(sizes if maker.name == "SHAPE" else len(sizes), tensor.dtype)
        return value if is_picked_from or (value >= 0).all() else None
    if maker.name not in _FOLDED:
        return None
    inputs = []
    for place, each in enumerate(maker.inputs):
        if (value := fold(subgraph, each, maker.name in _PICKERS and not place)) is None:
            return None
        inputs.append(replace(each).fill(value))
    value = _run(Subgraph("main", [], [tensor], [replace(maker, inputs=inputs)]))
    return None if maker.name in _PICKERS and (value < 0).any() else value


def _run(subgraph: Subgraph) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType  # few models need it

    interpreter = Interpreter(model_content=save([subgraph]), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
