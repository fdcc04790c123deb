"""Builds an ONNX case, and asks onnxruntime for its outputs."""

import itertools
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from sweep.drawing import Case, Draw

FAMILIES = []
NEWEST = 25  # that onnxruntime runs well
OPSETS = (7, 10, 12, 17, NEWEST, NEWEST, NEWEST)
OTHER_DOMAINS = [helper.make_opsetid("com.microsoft", 1), helper.make_opsetid("ai.onnx.ml", 3)]


class Graph(Draw):
    """A value is a name. An array or a list that is passed to an operator becomes a constant."""

    def start(self, opset, is_dynamic):
        self.opset, self.is_dynamic, self.slack, self.is_quantized = opset, is_dynamic, 0, False
        self.nodes, self.constants, self.declared, self.arrays, self._numbers = [], {}, [], [], itertools.count()

    def given(self, array, fixed=()):
        """An input. In a dynamic case, so are all its sizes but the `fixed` axes."""
        array, name = np.asarray(array), f"x{len(self.arrays)}"
        kept = range(array.ndim) if fixed is True or not self.is_dynamic else [axis % array.ndim for axis in fixed]
        shape = [size if axis in kept else f"{name}_{axis}" for axis, size in enumerate(array.shape)]
        self.declared.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
        self.arrays.append(array)
        return name

    def input(self, shape, scale=3.0, *, fixed=(), dtype=None, positive=False):
        return self.given(self.values(shape, dtype or self.type, scale, positive), fixed)

    def weights(self, shape, scale=1.0, *, dtype=None, positive=False):
        return self.values(shape, dtype or self.type, scale, positive)

    def either(self, array):
        """A small operand, which is mostly a constant."""
        array = np.asarray(array, np.int64 if isinstance(array, list) else None)
        return self.given(array, True) if self.pick(0, 0, 1) and self.opset >= 18 else array

    def __call__(self, *inputs, **attributes):
        return self.op(self.operator, *inputs, **attributes)

    def op(self, operator, *inputs, outputs=1, **attributes):
        """In an old opset, a constant becomes the attribute that it was."""
        domain, _, operator = operator.rpartition(".")
        attributes, inputs = {name: value for name, value in attributes.items() if value is not None}, list(inputs)
        if not domain:
            old, new = onnx.defs.get_schema(operator, self.opset), onnx.defs.get_schema(operator)
            for place in reversed(range(len(old.inputs), min(len(inputs), len(new.inputs)))):
                name = {"constant_value": "value", "K": "k"}.get(new.inputs[place].name, new.inputs[place].name)
                if (value := inputs.pop()) is not None:
                    attributes[name] = np.asarray(value).item() if name == "k" else np.asarray(value).tolist()
        names = [each if isinstance(each, str) else "" if each is None else self._constant(each) for each in inputs]
        made = [f"y{next(self._numbers)}" for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, made, f"{operator}_{made[0]}", domain=domain, **attributes))
        return made if outputs > 1 else made[0]

    def _constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(
            value, np.int64 if isinstance(value, list) else None
        )
        return name


def make_case(seed, family, type_, index, name):
    """None if onnxruntime does not run it. Where it refuses an old opset, the newest is tried."""
    key = f"{family.operator} {family.make.__name__}"
    first = Draw(seed, "", "", index, f"{key} opset")
    opset, is_dynamic = first.pick(*OPSETS), first.pick(0, 0, 0, 1)
    for each in dict.fromkeys([opset, NEWEST, 17, 9]):
        (graph := Graph(seed, family.operator, type_, index, key)).start(each, is_dynamic)
        with suppress(Exception):  # onnxruntime has a class for each status
            return _finish(graph, family.make(graph), name)
    return None


def _finish(graph, outputs, name):
    outputs = [outputs] if isinstance(outputs, str) else outputs
    constants = [numpy_helper.from_array(array, key) for key, array in graph.constants.items()]
    proto = helper.make_graph(
        graph.nodes, "main", graph.declared, [onnx.ValueInfoProto(name=y) for y in outputs], constants
    )
    model = helper.make_model(
        proto, opset_imports=[helper.make_opsetid("", graph.opset), *OTHER_DOMAINS], ir_version=10
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    expected = session.run(None, {value.name: array for value, array in zip(graph.declared, graph.arrays, strict=True)})
    for value, array in zip(model.graph.output, expected, strict=True):
        value.type.CopyFrom(
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
        )
    details = " ".join(onnx.printer.to_text(model).split()[2:])
    calls, steps = [(graph.arrays, expected)], [graph.is_quantized] * len(expected)
    return Case(
        name,
        graph.operator,
        graph.type,
        ".onnx",
        model.SerializeToString(),
        calls,
        steps,
        graph.opset,
        details,
        graph.slack,
    )


def merge(cases):
    """One model, with each case's inputs and outputs in turn. A layer's name starts with its case's place."""
    models = [onnx.compose.add_prefix(onnx.load_from_string(case.model), f"{at}/") for at, case in enumerate(cases)]
    for at, model in enumerate(models):
        for size in (size for value in model.graph.input for size in value.type.tensor_type.shape.dim):
            if size.dim_param:
                size.dim_param += f"_{at}"
    for model in models[1:]:
        for part in "node", "input", "output", "initializer":
            getattr(models[0].graph, part).extend(getattr(model.graph, part))
    return models[0].SerializeToString()
