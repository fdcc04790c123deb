"""SVDF and the simple RNN, and the loop over time that LSTM uses too."""

from collections.abc import Callable, Sequence
from typing import Any

from boardrun.formats.tflite.repairs.fixed_point import saturated, scaled
from boardrun.formats.tflite.repairs.quantization import activated, as_float, is_quantized
from boardrun.formats.tflite.repairs.state import variable_tensor
from boardrun.formats.tflite.rewriter import TfliteNode
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, Scalar, where


def operands(node: TfliteNode) -> list[Any]:
    """Without the variables. A float layer gets its 8-bit weights as floats."""
    inputs = [None if tensor and tensor.is_variable else tensor for tensor in node.operator.inputs]
    return inputs if is_quantized(node[0]) else [as_float(node, tensor) for tensor in inputs]


def in_time_order(kernel: KernelWriter, node: TfliteNode, x: Tensor, batch: int, width: Scalar) -> Any:
    """The input as [time, batch, feature]."""
    if x.rank == 2:
        return kernel.fitted(x, [batch, width]).reshape([1, batch, width])
    x = x if node["timeMajor"] else kernel.compute([x.shape[1], x.shape[0], x.shape[2]], lambda t, b, c: x[b, t, c])
    return kernel.fitted(x, [x.shape[0], batch, width])


def over_time(
    kernel: KernelWriter,
    node: TfliteNode,
    steps: Scalar,
    advance: Callable[..., Sequence[Tensor]],
    places: Sequence[int],
) -> Any:
    """`advance(time, *states)` gives the next states, which are the inputs at `places`. The first is the output."""

    def step(time: Number, outputs: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        states = tuple(advance(time, *states))
        return outputs.with_row(time, states[0]), *states

    variables = [variable_tensor(node, place) for place in places]
    first = [variable.load(kernel) for variable in variables]
    outputs, *last = kernel.repeat(steps, step, kernel.full([steps, *first[0].shape], 0, first[0].dtype), *first)
    for variable, state in zip(variables, last, strict=True):
        variable.store(kernel, state)
    if len(node[0].shape) == 2:
        return last[0]
    batch, width = first[0].shape
    return outputs if node["timeMajor"] else kernel.compute([batch, steps, width], lambda b, t, c: outputs[t, b, c])


def rnn(node: TfliteNode) -> None:
    def write(kernel: KernelWriter, x: Any, weights: Any, recurrent: Any, bias: Any, _: None) -> Any:
        def advance(time: Number, state: Any) -> list[Tensor]:
            fed_back = kernel.total(state.shape, units, lambda b, unit, c: state[b, c] * recurrent[unit, c])
            activation = node["fusedActivationFunction"]
            following = kernel.compute(
                state.shape, lambda b, u: activated(fed[time, b, u] + fed_back[b, u] + bias[u], activation)
            )
            return [following]

        units, width = weights.shape
        x = in_time_order(kernel, node, x, node[4].shape[0], width)
        fed = kernel.total([*x.shape[:2], units], width, lambda t, b, unit, c: x[t, b, c] * weights[unit, c])
        return over_time(kernel, node, x.shape[0], advance, [4])

    node.kernel(write, operands(node))


def svdf(node: TfliteNode) -> None:
    """Each filter keeps its last few features, and weighs them. LiteRT ignores the activation of an integer one."""
    variable = variable_tensor(node, 4)
    rank = node["rank"]
    is_integer = is_quantized(node[0])
    source = node[0]
    state = node[4]
    target = node.output

    def wide(x: Number, tensor: Any = None) -> Number:
        return x.to("int32") - (tensor.zero_point if tensor else 0) if is_integer else x

    def remembered(feature: Number) -> Scalar:
        if not is_integer:
            return feature
        steps = scaled(feature, source.scale * node[1].scale / state.scale) + state.zero_point
        return saturated(steps, state.dtype).to(state.dtype)

    def finished(total: Number) -> Scalar:
        if not is_integer:
            return activated(total, node["fusedActivationFunction"])
        steps = scaled(total, state.scale * node[2].scale / target.scale) + target.zero_point
        return saturated(steps, "int8").to("int8")

    def write(kernel: KernelWriter, x: Any, weights: Any, by_age: Any, bias: Any, _: None) -> Any:
        batch = state.shape[0]
        filters, length = by_age.shape
        x = kernel.fitted(x, [batch, weights.shape[1]])
        earlier = variable.load(kernel).reshape([batch, filters, length])
        features = kernel.total(
            [batch, filters], x.shape[1], lambda b, f, c: wide(x[b, c], source) * wide(weights[f, c])
        )
        memory = kernel.compute(
            earlier.shape,
            lambda b, f, at: where(
                at < length - 1, earlier[b, f, (at + 1).at_most(length - 1)], remembered(features[b, f])
            ),
        )
        variable.store(kernel, memory.reshape(state.shape))
        shape = [batch, filters // rank]
        span = rank * length
        memory = memory.reshape([*shape, span])
        by_age = by_age.reshape([shape[1], span])
        totals = kernel.total(
            shape, span, lambda b, unit, at: wide(memory[b, unit, at], state) * wide(by_age[unit, at])
        )
        return kernel.compute(shape, lambda b, unit: finished(totals[b, unit] + (bias[unit] if bias else 0)))

    node.kernel(write, operands(node))
