"""Runs a model once in LiteRT, to learn its tensors' shapes. LiteRT crashes on some, so a helper process does it."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def tensor_shapes(content: bytes) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each tensor of the first subgraph, by name. Some are known only after a call."""
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=plain)
    interpreter.allocate_tensors()
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], np.ones(details["shape"], details["dtype"]))
    interpreter.invoke()
    return {each["name"]: tuple(each["shape"].tolist()) for each in interpreter.get_tensor_details()}
