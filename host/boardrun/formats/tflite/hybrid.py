"""Describes the layers of floats whose weights are quantized, for boardrun's own kernels."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from boardrun.formats.tflite.graph import Operator, TfliteTensor
from boardrun.formats.tflite.int8 import CLAMPS
from boardrun.formats.tflite.int8_network import run_on_each_call
from boardrun.kernels.int8.declining import DeclinedError, require
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import equal
from boardrun.kernels.narrow.launch import NarrowKernels
from boardrun.kernels.narrow.layers import Input, Product, Weights

Launcher = Callable[[KernelWriter, Tensor], Tensor]


def plan_products(operators: Sequence[Operator], kernels: NarrowKernels) -> dict[Operator, Launcher]:
    """Returns what writes the launch of each served operator, given its first input."""
    dequantized = {each.outputs[0]: each.inputs[0] for each in operators if each.name == "DEQUANTIZE"}
    products: dict[Operator, Launcher] = {}
    for operator in run_on_each_call(operators):
        if operator.name in ("FULLY_CONNECTED", "BATCH_MATMUL"):
            with suppress(DeclinedError):
                product = _describe(operator, dequantized)
                if kernels.serves(product):
                    products[operator] = partial(_launch, kernels, operator, product)
    return products


def _launch(
    kernels: NarrowKernels, operator: Operator, product: Product, kernel: KernelWriter, source: Tensor
) -> Tensor:
    """A dense layer takes its input as rows, whatever its shape, unless it is to keep its axes."""
    if operator.name == "FULLY_CONNECTED" and not getattr(operator.options, "keepNumDims", False):
        depth = product.weights.depth
        elements = math.prod(source.shape)
        kernel.require(equal(elements % depth, 0), f"an input of whole rows of {depth} elements")
        source = source.reshape([elements // depth, depth])
    return kernels.launch(kernel, product, source)


def _describe(operator: Operator, dequantized: Mapping[TfliteTensor, TfliteTensor]) -> Product:
    source, matrix, bias, *_ = [*operator.inputs, None, None]
    options = operator.options
    require(source and matrix and len(operator.outputs) == 1)
    require(source.dtype == operator.outputs[0].dtype == "float32" and source.shape)
    require(not getattr(options, "weightsFormat", 0) and not getattr(options, "adjX", False))
    activation = getattr(options, "fusedActivationFunction", 0)
    require(activation in CLAMPS)

    is_transposed = operator.name == "BATCH_MATMUL" and not getattr(options, "adjY", False)
    require(len(matrix.shape) == 2 or (operator.name == "BATCH_MATMUL" and len(matrix.shape) <= len(source.shape)))
    weights = _weights(dequantized.get(matrix, matrix), is_transposed)
    if matrix in dequantized:
        rounding = Input.FLOATS
    elif getattr(options, "asymmetricQuantizeInputs", False) and weights.blocks == 1:
        rounding = Input.RANGE_OF_ROW
    else:
        rounding = Input.SIZE_OF_BLOCK
    if bias:
        require(bias.data is not None and bias.dtype == "float32" and bias.array.size == weights.columns)
    return Product(weights, rounding, bias and bias.array.reshape(-1), CLAMPS[activation])


def _weights(matrix: TfliteTensor, is_transposed: bool) -> Weights:
    require(matrix.dtype == "int8" and matrix.data is not None and not matrix.was_unsigned)
    require((matrix.scales or matrix.blocks) and not matrix.stored.sparsity)
    require(len(matrix.shape) >= 2 and set(matrix.shape[:-2]) <= {1} and min(matrix.shape) > 0)
    scales, zero_points, block = matrix.scale_grid()
    tables = [table.reshape(table.shape[-2:]) for table in (matrix.array, scales, zero_points)]
    integers, scales, zero_points = (table.T if is_transposed else table for table in tables)
    length = block[-2] if is_transposed else block[-1]
    require(len(scales) in (1, len(integers)) and scales.shape[1] == -(-integers.shape[1] // length))
    return Weights(integers, scales, np.asarray(zero_points), length)
