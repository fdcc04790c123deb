"""Normalizations."""

from typing import Any

from boardrun.formats.onnx.values import OnnxNode
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, where
from boardrun.kernels.mlir.positions import within


def by_norm(node: OnnxNode) -> Any:
    norm = node[0].then("ReduceL1" if node["p"] == 1 else "ReduceL2", [node["axis"]])
    return node.elementwise(lambda x, size: where(size.equals(0), 0, x / size), node[0], norm)


def by_neighbours(node: OnnxNode) -> Any:
    def write(kernel: KernelWriter, x: Tensor) -> Any:
        def element(*at: Number) -> Any:
            def square(channel: Number) -> Any:
                value = x.along(1, inside := within(channel, x.shape[1]), at)
                return where(inside.equals(channel), value * value, 0)

            total: Any = sum(square(at[1] + step - (node["size"] - 1) // 2) for step in range(node["size"]))
            return x[at] / (total * (node["alpha"] / node["size"]) + node["bias"]).apply("math.powf", node["beta"])

        return kernel.compute(x.shape, element)

    return node.kernel(write)


def by_instance(node: OnnxNode) -> Any:
    axes = list(range(2, node[0].rank))
    centred = node[0] - node[0].then("ReduceMean", axes)
    scale, bias = (each.then("Unsqueeze", [axis - 1 for axis in axes]) for each in node.inputs[1:])
    return centred / ((centred * centred).then("ReduceMean", axes) + node["epsilon"]).then("Sqrt") * scale + bias
