"""The operators that onnxruntime's optimizer and model builder put into transformers, as standard ones."""

from typing import Any

from boardrun.compiler.onnx.values import Node, Value
from boardrun.compiler.repairs import RefusedError


def _only(node: Node, *names: str) -> None:
    if others := [f"{name}={value}" for name, value in node.attributes.items() if value and name not in names]:
        raise RefusedError(f"it has {', '.join(others)}; export the model without onnxruntime's optimizer")


def normalization(node: Node) -> list[Value]:
    if any(node.wanted[1:]):
        raise RefusedError("it has outputs for training; export the model for inference")
    return [node[0].then("RMSNormalization", node[1], **node.attributes)]


def skip_normalization(node: Node) -> list[Any]:
    if any(node.wanted[1:3]):
        raise RefusedError("it has outputs for training; export the model for inference")
    operator, count = ("RMSNormalization", 1) if "Simplified" in node.operator else ("LayerNormalization", 2)
    total = node[0] + node[1] + bias if (bias := node[2 + count]) else node[0] + node[1]
    return [
        total.then(operator, *node.inputs[2 : 2 + count], epsilon=node.attributes.get("epsilon", 1e-12)),
        None,
        None,
        total,
    ]


def fused_product(node: Node) -> Any:
    _only(node, "alpha", "transA", "transB")
    first, second = (
        x.then("Transpose", perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        if node[f"trans{name}"] and x.rank > 1
        else x
        for x, name in zip(node.inputs, "AB", strict=True)
    )
    return first.then("MatMul", second) * node.attributes.get("alpha", 1)


def rotary(node: Node) -> Any:
    """Its positions may be only the first one."""
    _only(node, "interleaved", "num_heads", "rotary_embedding_dim", "scale")
    x, positions, cosines, sines = node.inputs
    if positions.rank < 2:
        length = x.then("Shape").then("Gather", -2)
        positions = (length.like(0).then("Range", length, length.like(1)) + positions).then("Unsqueeze", [0])
    options = {name: node[name] for name in ("interleaved", "num_heads", "rotary_embedding_dim")}
    if x.rank == 3 and not node["num_heads"]:
        if not all(isinstance(each.shape[-1], int) for each in (x, cosines)):
            raise RefusedError("it lacks num_heads, and has dynamic sizes; export the model with static shapes")
        options["num_heads"] = x.shape[-1] // (2 * cosines.shape[-1])
    return x.then("RotaryEmbedding", cosines, sines, positions, **options)
