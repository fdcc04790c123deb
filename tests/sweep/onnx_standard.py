"""ONNX's own node tests, as cases."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from sweep.drawing import Case

RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


@cache
def standard_cases():
    """Without those named `_expanded`, which test a definition and not an operator."""
    with warnings.catch_warnings(action="ignore"):
        return [_case(test) for test in collect_testcases() if "_expanded" not in test.name]


def is_random(case):
    return case.operator in RANDOM or (case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name)


def _case(test):
    def arrays(values):
        return [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.array(x) if np.isscalar(x) else x
            for x in values
        ]

    graph, calls = test.model.graph, [tuple(map(arrays, sides)) for sides in test.data_sets]
    operator = next((node.op_type for node in graph.node if node.op_type != "Constant"), "Constant")
    if any(node.domain == "ai.onnx.ml" for node in graph.node):
        operator = f"ai.onnx.ml.{operator}"
    group = *((each.domain, each.version) for each in test.model.opset_import), len(calls)
    tolerance, first = (test.atol, test.rtol), next(value for side in calls[0] for value in side)
    type_ = first.dtype.name.replace("object", "string") if isinstance(first, np.ndarray) else "sequence"
    return Case(
        test.name,
        operator,
        type_,
        ".onnx",
        test.model.SerializeToString(),
        calls,
        [False] * len(graph.output),
        group,
        tolerance=tolerance,
    )
