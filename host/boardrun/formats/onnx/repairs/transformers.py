"""The operators that onnxruntime's optimizer and model builder put into transformers, as standard ones."""

import math
from typing import Any

from boardrun.formats.onnx.opsets import add_upgraded
from boardrun.formats.onnx.values import OnnxNode, Value
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number
from boardrun.rewriting.repairs import RefusedError


def _only(node: OnnxNode, *names: str) -> None:
    if others := [f"{name}={value}" for name, value in node.attributes.items() if value and name not in names]:
        raise RefusedError(f"it has {', '.join(others)}; export the model without onnxruntime's optimizer")


def normalization(node: OnnxNode) -> list[Value]:
    if any(node.wanted[1:]):
        raise RefusedError("it has outputs for training; export the model for inference")
    return [node[0].then("RMSNormalization", node[1], **node.attributes)]


def skip_normalization(node: OnnxNode) -> list[Any]:
    if any(node.wanted[1:3]):
        raise RefusedError("it has outputs for training; export the model for inference")
    operator, count = ("RMSNormalization", 1) if "Simplified" in node.operator else ("LayerNormalization", 2)
    total = node[0] + node[1]
    if bias := node[2 + count]:
        total = total + bias
    normalized = total.then(operator, *node.inputs[2 : 2 + count], epsilon=node.attributes.get("epsilon", 1e-12))
    return [normalized, None, None, total]


def as_standard(node: OnnxNode) -> list[Value]:
    """onnxruntime had these before ONNX did."""
    return add_upgraded(OnnxNode(node.builder, node.operator, node.inputs, node.attributes, node.wanted), 19)


def packed_product(node: OnnxNode) -> Any:
    """Each column of weights is quantized in blocks, with the first number in a byte's lowest bits."""

    def write(kernel: KernelWriter, packed: Tensor, scales: Tensor, zeros: Tensor | None) -> Any:
        def unpacked(table: Tensor, column: Number, at: Number) -> Any:
            byte = table[column, at // (8 // bits)].to("int32")
            return (byte >> (at % (8 // bits) * bits).to("int32") & 2**bits - 1).to(scales.dtype)

        def element(row: Number, column: Number) -> Any:
            block = row // node["block_size"]
            zero: Any = 2 ** (bits - 1)
            if zeros:
                zero = unpacked(zeros, column, block) if zeros.dtype == "uint8" else zeros[column, block]
            return (unpacked(packed, column, row) - zero) * scales[column, block]

        return kernel.compute([node["K"], node["N"]], element)

    bits = node["bits"] or 4
    if node[4] or 8 % bits:
        raise RefusedError(f"it has {'g_idx' if node[4] else f'bits={bits}'}; quantize it in plain blocks of 4 bits")
    tables = (node[at] and node[at].then("Reshape", [node["N"], -1]) for at in (1, 2, 3))
    product = node[0].then("MatMul", node.kernel(write, *tables))
    return product + node[5] if node[5] else product


def fused_product(node: OnnxNode) -> Any:
    def transposed(x: Value) -> Value:
        return x.then("Transpose", perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]) if x.rank > 1 else x

    _only(node, "alpha", "transA", "transB")
    first, second = (transposed(x) if node[f"trans{name}"] else x for x, name in zip(node.inputs, "AB", strict=True))
    return first.then("MatMul", second) * node.attributes.get("alpha", 1)


def rotary(node: OnnxNode) -> Any:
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


def grouped_attention(node: OnnxNode) -> Any:
    """Only with a cache that grows by each call's tokens, and no padding."""

    def check(kernel: KernelWriter, query: Tensor, past: Tensor | None, last: Tensor) -> None:
        length = query.shape[1] + (past.shape[2] if past else 0)
        last = last.reshape([math.prod(last.shape)])
        misfits = kernel.total([], last.shape[0], lambda at: (~last[at].equals(last[at].like(length - 1))).to("int32"))
        kernel.require(misfits.item().equals(0), "a seqlens_k of GroupQueryAttention that counts the whole cache")

    node.attributes = {name: value for name, value in node.attributes.items() if value != -1}  # which turns one off
    _only(node, "num_heads", "kv_num_heads", "scale", "softcap", "do_rotary", "rotary_interleaved")
    if any(node.inputs[9:]) or not isinstance(node[0].shape[-1], int):
        raise RefusedError(
            "it has a bias, positions or a dynamic width; export the model without onnxruntime's optimizer"
        )
    heads = [node["num_heads"], *[node["kv_num_heads"]] * 2]
    parts = node.inputs[:3]
    if not node[1]:
        widths = [node[0].shape[-1] // sum(heads) * count for count in heads]
        parts = node.builder.add(OnnxNode(node.builder, "Split", [node[0], widths], {"axis": 2}, [True] * 3))
    for at in (0, 1) if node["do_rotary"] else ():  # the queries and the keys
        first = node[3].then("Shape", start=2, end=3) if node[3] else [0]
        options = {
            "num_heads": heads[at],
            "interleaved": node["rotary_interleaved"],
            "rotary_embedding_dim": 2 * node[7].shape[1],
        }
        parts[at] = rotary(OnnxNode(node.builder, "RotaryEmbedding", [parts[at], first, node[7], node[8]], options))
    node.kernel(check, node[0], node[3], node[5])
    options = {
        "q_num_heads": heads[0],
        "kv_num_heads": heads[1],
        "is_causal": 1,
        "scale": node["scale"] or None,
        "softcap": node["softcap"],
    }
    return node.builder.add(OnnxNode(node.builder, "Attention", [*parts, None, node[3], node[4]], options, [True] * 3))
