"""Builds a TFLite case, and asks LiteRT's reference kernels for its outputs.

A family describes a float model. It is run to learn shapes and ranges, and then quantized as TensorFlow would do it.
"""

from dataclasses import dataclass

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from boardrun.formats.tflite import graph as tflite
from support.tflite_models import Writer
from sweep.drawing import Case, Draw

FAMILIES = []
QUANTIZED = {"int8": "int8", "uint8": "uint8", "16x8": "int16"}  # the activations of each scheme
# The schemes whose weights have fewer bits: the scheme that each otherwise is, and the type of its weights.
NARROW = {
    "8x4": ("int8", "int4"),
    "8x2": ("int8", "int2"),
    "16x4": ("16x8", "int4"),
    "hybrid4": ("hybrid", "int4"),
    "hybrid2": ("hybrid", "int2"),
}


@dataclass
class Value:
    index: int
    shape: tuple
    scale: float | None = None
    zero_point: int = 0


class Graph(Draw):
    """Its type is a scheme above, "hybrid" or "float16" for such weights, or a plain dtype."""

    def start(self, is_dynamic, seen, is_float=False):
        """`seen` has each tensor's value in an earlier run, by name."""
        self.writer, self.is_dynamic, self.seen, self.made = Writer(), is_dynamic, seen, []
        self.inputs, self.arrays, self.calls, self.slack, self.details = [], [], 1, 0, []
        self.type, self.narrow = NARROW.get(self.type, (self.type, ""))
        self.packed = []  # for each of the narrow weights, its tensor, its values and any quantization in blocks
        self.stored = None if is_float else QUANTIZED.get(self.type)
        self.dtype = "float32" if self.type in (*QUANTIZED, "hybrid", "float16") else self.type

    def add_subgraphs(self):
        """A family replaces this, to write more of them."""

    def quantization(self, values, share=1.0):
        low, high = min(float(values.min(initial=0)), 0) * share, max(float(values.max(initial=0)), 1e-3) * share
        if self.stored == "int16":
            return max(high, -low) / 32767, 0
        scale = (high - low) / 255
        return scale, round(-low / scale) + np.iinfo(self.stored).min

    def tensor(self, name, array, *, like=None, constant=False, dynamic=False):
        """Returns the value, and the array as it is stored."""
        scale, zero_point = None, 0
        if self.stored and array.dtype == np.float32:
            scale, zero_point = (
                (like.scale, like.zero_point) if isinstance(like, Value) else like or self.quantization(array)
            )
            array = np.clip(np.rint(array / scale) + zero_point, *_limits(self.stored)).astype(self.stored)
        shape = [-1 if dynamic and not axis else size for axis, size in enumerate(array.shape)]
        index = self.writer.tensor(name, shape, array.dtype.name, scale, zero_point, data=array if constant else None)
        self.details.append(f"{name}:{array.dtype}{shape}{array.tolist() if constant and array.size < 9 else ''}")
        return Value(index, array.shape, scale, zero_point), array

    def given(self, array, like=None, batch=False):
        """An input. With `batch`, its first size is -1 in a dynamic case, and so is that of each output."""
        value, array = self.tensor(
            f"x{len(self.inputs)}", np.asarray(array), like=like, dynamic=batch and self.is_dynamic
        )
        self.has_batch = (batch and self.is_dynamic) or (bool(self.inputs) and self.has_batch)
        self.inputs.append(value.index), self.arrays.append(array)
        return value

    def input(self, shape, scale=3.0, *, like=None, positive=False, batch=False, dtype=None):
        return self.given(self.values(shape, dtype or self.dtype, scale, positive), like, batch)

    def open_width(self, *values):
        """Makes the third size of those tensors dynamic, and no other."""
        for value in values:
            sizes = [-1 if axis == 2 else size for axis, size in enumerate(value.shape)]
            self.writer.stored(value.index).shapeSignature = sizes

    def constant(self, array, like=None):
        array = np.asarray(array, np.int32 if isinstance(array, list | int) else None)
        return self.tensor(f"c{len(self.details)}", array, like=like, constant=True)[0]

    def plain(self, array, scale=None, axis=0, variable=False):
        """A constant or a variable, stored as it is."""
        name, data = f"c{len(self.details)}", None if variable else array
        self.details.append(f"{name}:{array.dtype}{list(array.shape)}{'/channel' * np.ndim(scale)}")
        index = self.writer.tensor(name, array.shape, array.dtype.name, scale, data=data, axis=axis, variable=variable)
        return Value(index, array.shape, scale)

    def weights(self, shape, axis=None, scale=0.5):
        """With an `axis`, int8 weights may have a scale for each channel."""
        array, by_channel = self.values(shape, "float32", scale), self.pick(1, 1, 0) and axis is not None
        if self.type == "float16":
            return self.op("DEQUANTIZE", self.plain(array.astype("f2")), dtype="float32", batch=False)
        if self.stored == "uint8" or not (self.stored or self.type == "hybrid"):
            return self.constant(array)
        others = tuple(at for at in range(array.ndim) if not by_channel or at != axis)
        highest = 2 ** (int(self.narrow[-1]) - 1) - 1 if self.narrow else 127
        scales = np.maximum(np.abs(array).max(others, keepdims=True), 1e-3) / (highest + bool(self.narrow))
        steps = np.rint(array / scales).clip(max=highest).astype("i1")
        value = self.plain(steps, scales.reshape(-1) if by_channel else scales.item(), axis or 0)
        if self.narrow:
            self.packed.append((self.writer.stored(value.index), steps, None))
        return value

    def weights_in_blocks(self, shape, length):
        """Narrow weights that have a scale for each `length` elements of a row. Until `pack`, they are floats."""
        bound = 2 ** (int(self.narrow[-1]) - 1)
        steps = self.random.integers(-bound, bound, shape)
        scales = self.random.uniform(0.01, 0.1, (*shape[:-1], shape[-1] // length)).astype("f2")
        value = self.plain((steps * scales.astype("f4").repeat(length, -1)).astype("f4"))
        self.packed.append((self.writer.stored(value.index), steps, self.writer.blocks(scales, length)))
        return value

    def pack(self):
        """Stores the narrow weights as such. LiteRT lacks them in some layers, so it runs the model before this."""
        for stored, steps, quantization in self.packed:
            self.writer.pack(stored, steps, self.narrow)
            stored.quantization = quantization or stored.quantization

    def bias(self, count, x, weights):
        array, is_wide = self.values(count, "float32", 2), self.stored == "int16" and self.pick(1, 1, 0)
        self.bias_type = 0 if self.stored != "int16" else 4 if is_wide else 2
        if not self.stored:
            return self.constant(array)
        scale = x.scale * np.asarray(weights.scale)
        return self.plain(np.rint(array / scale).astype("i8" if is_wide else "i4"), scale)

    def __call__(self, *inputs, **options):
        return self.op(self.operator, *inputs, **options)

    def op(
        self, name, *inputs, kind=None, like=None, dtype=None, outputs=1, batch=True, custom=None, between=(), **options
    ):
        """`kind` names the table of options. `like` fixes the output's quantization, and `dtype` takes it away."""
        inputs = [each if isinstance(each, Value | None) else self.constant(each) for each in inputs]
        share, made = self.pick(1.0, 1.0, 0.7), []
        for _ in range(outputs):
            label = f"y{len(self.made)}"
            array = self.seen.get(label, np.zeros(())).astype(dtype or self.dtype)
            stored, self.stored = self.stored, None if dtype else self.stored
            wanted = like or (self.stored and self.quantization(array[np.isfinite(array)], share))
            dynamic = batch and self.inputs and self.has_batch
            made.append(self.tensor(label, np.nan_to_num(array), like=wanted, dynamic=dynamic)[0])
            self.stored = stored
            self.made.append((label, made[-1].index))
        indices = [[-1 if each is None else each.index for each in side] for side in (inputs, made, between)]
        self.writer.operator("CUSTOM" if custom else name, *indices[:2], kind, custom=custom and name, **options)
        self.writer.last.intermediates, self.writer.last.customOptions = indices[2] or None, custom and list(custom)
        self.details.append(f"{name}{options}")
        return made if outputs != 1 else made[0]


def make_case(seed, family, type_, index, name):
    """None if LiteRT does not run it."""
    key, seen = f"{family.operator} {family.make.__name__}", {}
    is_dynamic = Draw(seed, "", "", index, f"{key} dynamic").pick(0, 0, 1)
    try:
        for is_float in True, True, False:  # the first run gives the shapes that some operators need for the second
            (graph := Graph(seed, family.operator, type_, index, key)).start(is_dynamic, seen, is_float)
            outputs = family.make(graph)
            outputs = outputs if isinstance(outputs, list) else [outputs]
            indices = [index for _, index in graph.made] if is_float else [each.index for each in outputs]
            graph.writer.end_graph(graph.inputs, indices)
            graph.add_subgraphs()
            calls = _run(graph.writer.content(), graph.arrays, graph.calls)
            seen = dict(zip((label for label, _ in graph.made), calls[0][1], strict=False))
    except (ValueError, RuntimeError):
        return None
    graph.pack()
    content = graph.writer.content()
    steps = [each.scale is not None for each in outputs]
    group = "stateless" if graph.calls == 1 and len(graph.writer.model.subgraphs) == 1 else name
    return Case(
        name, family.operator, type_, ".tflite", content, calls, steps, group, " ".join(graph.details), graph.slack
    )


def _run(content, arrays, count):
    """Later calls get the same values in another order."""
    interpreter, calls = (
        Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF),
        [],
    )
    for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for call in range(count):
        inputs = [np.roll(array, call) for array in arrays]
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        calls.append((inputs, [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]))
    return calls


def _limits(dtype):
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def merge(cases):
    """One model, with each case's inputs and outputs in turn. A layer's name starts with its case's place."""
    models = [tflite.load(case.model) for case in cases]
    for at, (subgraph, *_) in enumerate(models):
        for tensor in subgraph.tensors:
            tensor.name = f"{at}/{tensor.name}"
    parts = (
        [each for model in models for each in getattr(model[0], part)] for part in ("inputs", "outputs", "operators")
    )
    return tflite.save([tflite.TfliteSubgraph("main", *parts), *models[0][1:]])
