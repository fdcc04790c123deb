"""The cases of the seeded sweep, each with the output that it must give."""

import zlib
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from boardrun.formats.tflite.graph import load
from boardrun.formats.tflite.int8 import describe_operator
from boardrun.kernels.int8.layers import Add, AveragePool, Layer, Pool, Softmax, Weighted, Window
from boardrun.kernels.int8.scaling import Rounding, Scaling
from kernels.operators import (
    Drawing,
    addition,
    average_pool,
    convolution,
    dense,
    depthwise,
    function,
    max_pool,
    mean,
    multiplication,
    softmax,
)
from support.int8_reference import run_layer

_PLAIN = {"dtype": "int8", "factors": "fitting", "weights": "bell", "batch": 1, "dilations": (1, 1)}
_SPANNING = {"dtype": "int8", "factors": "spanning", "activation": "NONE"}
_POINTWISE = {"taps": (1, 1), "strides": (1, 1)}
_3X3 = {"taps": (3, 3), "padding": "SAME"}
_SMALL = {"image": (5, 6), "batch": 1}
_SMALL_FACTORS = _SMALL | _POINTWISE | {"dtype": "int8", "factors": "small", "bias": True, "per_channel": True}
_SMALL_FACTORS |= {"channels": 9, "activation": "NONE", "output_zero_point": -128}
# What a recipe names is the same for every seed, so that even a short sweep has it. All else is drawn.
RECIPES = {
    "convolution": (convolution, {}),
    "plain 3x3": (convolution, _PLAIN | _3X3 | {"depth": 16, "channels": 16, "strides": (1, 1), "activation": "RELU"}),
    "plain 1x1": (convolution, _PLAIN | _POINTWISE | {"depth": 32, "channels": 24, "activation": "RELU6"}),
    "first layer": (convolution, _PLAIN | _3X3 | {"depth": 3, "strides": (2, 2), "image": (12, 12)}),
    "odd 1x1": (convolution, _POINTWISE | {"depth": 7, "channels": 5, "activation": "RELU_N1_TO_1"}),
    "narrow 1x1": (convolution, _POINTWISE | {"depth": 2, "channels": 3, "image": (9, 10)}),
    "1x1 of one channel": (convolution, _POINTWISE | {"depth": 1, "channels": 1, "image": (10, 14), "dtype": "uint8"}),
    "one channel": (convolution, {"depth": 1, "channels": 1, "taps": (10, 4), "image": (13, 9)}),
    "dilated": (convolution, {"dilations": (2, 3), "strides": (1, 2), "taps": (3, 2), "image": (9, 11), "batch": 2}),
    "larger than the image": (convolution, {"taps": (7, 6), "image": (2, 3), "dtype": "int8", "per_channel": False}),
    "along a row": (convolution, {"image": (1, 37), "taps": (1, 5), "padding": "VALID", "factors": "ties"}),
    "along a column": (convolution, {"image": (29, 1), "taps": (4, 1), "factors": "large"}),
    "deep": (convolution, _SMALL | _3X3 | {"depth": 515, "channels": 5, "weights": "lowest", "factors": "spanning"}),
    "unsigned": (convolution, _SMALL | {"dtype": "uint8", "weights_zero_point": 127, "weights": "extreme"}),
    "unsigned, with large factors": (convolution, _SMALL | {"dtype": "uint8", "factors": "large"}),
    "tiny factors": (convolution, _SMALL | {"factors": "tiny", "dtype": "int8", "bias": True, "channels": 17}),
    "small factors": (convolution, _SMALL_FACTORS | {"bias_bits": 28}),
    "small factors and large sums": (convolution, _SMALL_FACTORS | {"bias_bits": 31}),
    "depthwise": (depthwise, {}),
    "plain depthwise": (depthwise, _PLAIN | _3X3 | {"depth": 32, "multiplier": 1, "strides": (1, 1)}),
    "strided depthwise": (depthwise, _PLAIN | _3X3 | {"depth": 8, "multiplier": 1, "strides": (2, 2)}),
    "odd depthwise": (depthwise, {"depth": 19, "multiplier": 1, "dilations": (2, 1), "factors": "fitting"}),
    "depthwise without bias": (depthwise, _PLAIN | {"bias": False, "input_zero_point": 3, "output_zero_point": -9}),
    "tiny depthwise": (depthwise, {"depth": 2, "multiplier": 1, "taps": (1, 3)}),
    "narrow depthwise": (depthwise, {"depth": 3, "multiplier": 1, "strides": (1, 1), "image": (4, 23)}),
    "depthwise along a column": (depthwise, {"image": (31, 1), "taps": (5, 1), "strides": (1, 1), "dilations": (2, 1)}),
    "multiplied": (depthwise, {"depth": 5, "multiplier": 3, "batch": 2, "factors": "ties"}),
    "large depthwise": (depthwise, {"taps": (9, 8), "depth": 6, "weights": "extreme", "factors": "fitting"}),
    "unsigned depthwise": (depthwise, {"dtype": "uint8", "weights_zero_point": -128, "input_zero_point": 127}),
    "dense": (dense, {}),
    "plain dense": (dense, {"dtype": "int8", "factors": "fitting", "weights": "bell", "rows": 1, "depth": 128}),
    "dense with ties": (dense, {"factors": "ties", "rows": 9, "depth": 3, "channels": 67, "weights": "sparse"}),
    "dense without bias": (dense, {"dtype": "int8", "bias": False, "factors": "fitting", "input_zero_point": -1}),
    "dense with large factors": (dense, {"dtype": "int8", "factors": "large", "per_channel": True, "channels": 40}),
    "deep dense": (dense, {"depth": 4099, "channels": 6, "rows": 2, "weights": "highest", "factors": "spanning"}),
    "sums of nearly 24 bits": (dense, _SPANNING | {"depth": 516, "channels": 4, "weights": "low"}),
    "sums of over 24 bits": (dense, _SPANNING | {"depth": 517, "channels": 4, "weights": "low"}),
    "deep unsigned dense": (dense, {"depth": 2048, "channels": 3, "dtype": "uint8", "weights": "extreme"}),
    "dense with tiny factors": (dense, {"factors": "tiny", "dtype": "int8", "bias": True, "per_channel": True}),
    "addition": (addition, {}),
    "long addition": (addition, {"operator": "ADD", "shape": [4099], "scales": "near", "activation": "NONE"}),
    "subtraction with ties": (addition, {"operator": "SUB", "shape": [3, 67], "scales": "ties"}),
    "max pool": (max_pool, {}),
    "max pool of one channel": (max_pool, {"channels": 1, "taps": (2, 2)}),
    "max pool of long rows": (max_pool, {"channels": 1, "taps": (2, 19), "image": (4, 41)}),
    "average of one channel": (average_pool, {"channels": 1, "taps": (3, 2)}),
    "average of long rows": (average_pool, {"channels": 1, "taps": (2, 37), "image": (3, 50)}),
    "plain max pool": (max_pool, {"taps": (2, 2), "strides": (2, 2), "image": (8, 8), "channels": 16}),
    "average pool": (average_pool, {}),
    "padded average pool": (average_pool, {"taps": (3, 4), "padding": "SAME", "image": (6, 7)}),
    "pool of pairs": (average_pool, {"taps": (1, 2), "padding": "SAME", "image": (3, 9), "strides": (1, 2)}),
    "global pool": (average_pool, {"taps": (25, 15), "image": (25, 15), "padding": "VALID", "batch": 1}),
    "mean": (mean, {}),
    "softmax": (softmax, {}),
    "softmax of many rows": (softmax, {"rows": 40, "depth": 12, "log_scale": -4.3}),
}
# Only the long sweep has these. Their distances between pixels or rows do not fit in an instruction.
LARGE_RECIPES = {
    "large image": (convolution, {"image": (61, 96), "depth": 3, "channels": 8, "batch": 1}),
    "many channels": (convolution, {"image": (3, 4), "taps": (1, 2), "depth": 9, "channels": 4111}),
    "deep 1x1": (convolution, _POINTWISE | {"image": (3, 3), "depth": 4104, "channels": 12}),
    "large 1x1": (convolution, _PLAIN | _POINTWISE | {"image": (6, 6), "depth": 256, "channels": 256}),
    "too deep to widen": (convolution, _PLAIN | _3X3 | {"image": (3, 3), "depth": 911, "channels": 9}),
    "deepest dense": (dense, _SPANNING | {"depth": 30001, "channels": 3}),
    "long dense": (dense, {"rows": 301, "depth": 16}),
    "large depthwise image": (depthwise, {"image": (40, 75), "depth": 16, "multiplier": 1, "batch": 1}),
    "depthwise of many channels": (depthwise, _SMALL | _3X3 | {"depth": 4111, "multiplier": 1}),
    "long depthwise window": (depthwise, {"image": (1, 150), "taps": (1, 101), "depth": 5}),
    "far dilated depthwise": (depthwise, {"image": (2, 40), "taps": (2, 31), "dilations": (1, 19), "depth": 33}),
    "tall depthwise window": (depthwise, {"image": (70, 2), "taps": (65, 1), "depth": 4}),
    "large multiplier": (depthwise, _SMALL | {"depth": 2, "multiplier": 37}),
    "large addition": (addition, {"shape": [70001]}),
    "max pool of many channels": (max_pool, _SMALL | {"channels": 4111}),
    "average pool of many channels": (average_pool, _SMALL | {"channels": 4111}),
    "large padded pool": (average_pool, {"image": (23, 24), "taps": (19, 20), "padding": "SAME", "channels": 5}),
    "large mean": (mean, {"image": (56, 57), "channels": 19}),
}
# Only big cores have kernels for these, or take another way for them.
BIG_CORE_RECIPES = {
    "multiplication": (multiplication, {}),
    "gate": (multiplication, {"shape": [2, 3, 5, 147], "broadcast": 1, "scales": "fitting"}),
    "long multiplication": (multiplication, {"shape": [2, 1031], "broadcast": 0, "scales": "ties"}),
    "multiplication with a large factor": (multiplication, {"scales": "large"}),
    "function": (function, {}),
    "hard swish": (function, {"operator": "HARD_SWISH", "shape": [1031]}),
    "rows in several bands": (convolution, _PLAIN | _3X3 | {"image": (3, 211), "depth": 40, "channels": 9}),
    "depthwise rows in several bands": (depthwise, _3X3 | {"image": (3, 433), "depth": 17, "multiplier": 1}),
    "doubled channels": (depthwise, {"depth": 41, "multiplier": 2}),
    "taps far apart": (convolution, _SMALL | _3X3 | {"dilations": (700, 900), "depth": 3, "channels": 5}),
    "depthwise taps far apart": (depthwise, _SMALL | _3X3 | {"dilations": (1, 20000), "depth": 3, "multiplier": 1}),
}
# These are also made as only ONNX has them.
_ONNX_RECIPES = (
    *("convolution", "plain 3x3", "along a row", "depthwise", "multiplied", "dense", "dense with ties"),
    *("dense with large factors", "addition", "subtraction with ties", "max pool", "average pool"),
)


@dataclass(frozen=True)
class Case:
    label: str
    layer: Layer
    inputs: tuple[np.ndarray, ...]
    expected: np.ndarray


def sweep(seed):
    """Returns a list of cases for each layer."""
    return [litert_cases(name, seed) for name in RECIPES] + [onnx_cases(name, seed) for name in _ONNX_RECIPES]


def table_cases(seed):
    """Returns an addition whose tables are not linear, as those of ONNX's activations are. It reads every entry."""
    random = _random("tables", seed)
    first, second = random.integers(-250, 251, (2, 256))
    layer = Add((259,), first, second, Scaling(np.array([1 / 4]), Rounding.EVEN, 3))
    inputs = tuple(random.permutation(259).astype(np.int8) for _ in range(2))
    return [Case(f"tables, seed {seed}", layer, inputs, run_layer(layer, *inputs))]


def big_core_sweep(seed):
    drawn = [litert_cases(name, seed) for name in BIG_CORE_RECIPES]
    return [*drawn, onnx_cases("multiplication", seed), _rescaling_cases(seed)]


def large_sweep(seed):
    return [*(litert_cases(name, seed) for name in LARGE_RECIPES), _long_softmax_cases(seed)]


@cache
def litert_cases(recipe, seed):
    """Returns the cases of one drawn operator, which expect what LiteRT's reference kernels give."""
    draw, chosen = (RECIPES | LARGE_RECIPES | BIG_CORE_RECIPES)[recipe]
    drawn = draw(Drawing(_random(recipe, seed), **chosen))
    label = f"{recipe}, seed {seed}: {drawn.details}"
    [operator] = load(drawn.content)[0].operators
    step = describe_operator(operator)
    assert step, f"there is no layer for {label}"

    interpreter = Interpreter(model_content=drawn.content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    places = [operator.inputs.index(tensor) for tensor in step.inputs]
    cases = []
    for inputs in drawn.calls:
        for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], values)
        interpreter.invoke()
        output = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        expected = _signed(output).reshape(step.layer.output_shape)
        cases.append(Case(label, step.layer, tuple(_signed(inputs[place]) for place in places), expected))
    return cases


def onnx_cases(recipe, seed):
    """Returns an operator's cases with halves rounded to even and with any padding. They expect what NumPy gives."""
    random = _random(f"{recipe} in ONNX", seed)
    cases = litert_cases(recipe, seed)
    layer = cases[0].layer
    label = f"as in ONNX, {cases[0].label}"
    if hasattr(layer, "scaling"):
        layer = replace(layer, scaling=replace(layer.scaling, rounding=Rounding.EVEN))
    if isinstance(layer, Weighted | Pool) and RECIPES[recipe][0] is not dense:
        slides = [_padded(random, slide, isinstance(layer, Pool)) for slide in (layer.window.down, layer.window.across)]
        layer = replace(layer, window=Window(layer.window.batch, *slides))
        label += f" {layer.window}"
    if isinstance(layer, Weighted) and random.random() < 0.3:
        layer = _with_zero_points(random, layer)
    if isinstance(layer, AveragePool):
        layer = _rescaled(random, layer)
    return [Case(label, layer, case.inputs, run_layer(layer, *case.inputs)) for case in cases]


def _rescaling_cases(seed):
    """Returns a pool of single pixels, with which ONNX gives a tensor another scale. It reads every byte."""
    random = _random("rescaling", seed)
    layer = _rescaled(random, AveragePool(Window.over_rows(37), 7, 0, None))
    image = random.permutation(259).astype(np.int8)
    return [Case(f"rescaling, seed {seed}", layer, (image,), run_layer(layer, image))]


def _long_softmax_cases(seed):
    """They expect what NumPy gives, since LiteRT aborts on a row with so many inputs near its largest."""
    random = _random("long softmax", seed)
    depth = int(random.choice([1001, 4096, 8191]))
    layer = Softmax((3, depth), 2 ** random.uniform(-5, 0))
    logits = random.integers(-128, [[128], [-127], [0]], layer.shape).astype(np.int8)
    logits[2, -3:] = 120, 127, 125
    return [Case(f"long softmax, seed {seed}", layer, (logits,), run_layer(layer, logits))]


def _padded(random, slide, is_pool):
    """Returns the slide with other padding at each end. Only a convolution may have windows that miss the image."""
    while True:
        before, after = random.integers(0, slide.span + 1, 2).tolist()
        positions = (before + slide.length + after - slide.span) // slide.stride + 1
        padded = replace(slide, positions=positions, padding=before)
        if positions > 0 and (not is_pool or all(map(padded.taps_inside, range(positions)))):
            return padded


def _with_zero_points(random, layer):
    """Returns the layer as if each channel's weights had a zero point of their own."""
    by_channel = layer.weights.reshape(len(layer.weights), -1)
    zero_points = np.clip(random.integers(-20, 21, len(by_channel)), by_channel.max(1) - 255, by_channel.min(1) + 255)
    weights = layer.weights - zero_points.astype(np.int16).reshape(-1, 1, 1, 1)
    return replace(layer, weights=weights, bias=layer.bias // 2)  # which leaves the sums room


def _rescaled(random, pool):
    """Returns the pool with another scale and zero point for its output. It may count the padding among its taps."""
    counts = np.array(pool.window.counts_inside(), np.float64)
    if random.random() < 0.3:
        counts[:] = pool.window.down.taps * pool.window.across.taps
    ratio = random.choice([1, random.uniform(0.5, 2)])
    input_zero_point, zero_point = random.integers(-30, 30, 2).tolist()
    return replace(pool, input_zero_point=input_zero_point, scaling=Scaling(ratio / counts, Rounding.EVEN, zero_point))


def _random(name, seed):
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def _signed(values):
    return (values ^ 0x80).view(np.int8) if values.dtype == np.uint8 else values
