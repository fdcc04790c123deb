"""Where LiteRT itself gives no answer to rely on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from boardrun.formats.tflite.calls import copying
from boardrun.formats.tflite.graph import Operator, TfliteSubgraph, TfliteTensor
from boardrun.tensors.arrays import Array


def runnable(subgraph: TfliteSubgraph) -> TfliteSubgraph:
    """Returns a subgraph that computes the same, without what LiteRT refuses or misreads."""
    operators = (_without_blocks(_with_valid_axes(operator)) for operator in subgraph.operators)
    return replace(subgraph, operators=[each for operator in operators for each in _with_wide_state(operator)])


def _with_valid_axes(operator: Operator) -> Operator:
    """Old converters gave a bias the quantized axis of its weights. TFLite Micro ignores that, and LiteRT refuses."""

    def valid(tensor: TfliteTensor | None) -> TfliteTensor | None:
        is_such_a_bias = tensor and tensor.data is not None and len(tensor.shape) == 1 and tensor.axis
        return replace(tensor, axis=0) if tensor and is_such_a_bias else tensor

    return replace(operator, inputs=list(map(valid, operator.inputs)))


def _without_blocks(operator: Operator) -> Operator:
    """LiteRT has scales for blocks only in some layers, and for no bytes. Such weights are given as floats."""

    def real(tensor: TfliteTensor | None) -> TfliteTensor | None:
        return replace(tensor, blocks=None).fill(tensor.real_values()) if tensor and tensor.blocks else tensor

    changed = replace(operator, inputs=list(map(real, operator.inputs)))
    if operator.name == "DEQUANTIZE" and operator.inputs[0].blocks:
        return copying(changed.inputs[0], changed.outputs[0])
    return changed


def _with_wide_state(operator: Operator) -> Iterator[Operator]:
    """LiteRT takes an SVDF's int8 state, which TFLite Micro has, for int16, and writes past its end.

    The same result comes from a dense layer that makes the int8 features, and an int16 SVDF that only remembers them.
    """
    if operator.name != "SVDF" or operator.inputs[4].dtype != "int8":
        yield operator
        return
    x, weights, by_age, bias, state = operator.inputs
    features = TfliteTensor(operator.layer, "int8", (x.shape[0], weights.shape[0]), (), state.scales, state.zero_points)
    yield Operator("FULLY_CONNECTED", [x, weights, None], [features], schema.FullyConnectedOptionsT())
    same = TfliteTensor(operator.layer, "", (), (), (1.0,), (0,)).fill(np.eye(weights.shape[0], dtype=np.int8))
    wide = replace(by_age).fill(by_age.array.astype(np.int16))
    yield replace(operator, inputs=[features, same, wide, bias, replace(state, dtype="int16", zero_points=(0,))])


def clear_unused_rows(operators: Iterable[Operator], outputs: Mapping[TfliteTensor, Array]) -> None:
    """LiteRT leaves what was in memory in a detector's rows past the number of detections."""
    for operator in operators:
        if operator.name == "TFLite_Detection_PostProcess" and operator.outputs[3] in outputs:
            for rows in (outputs[tensor] for tensor in operator.outputs[:3] if tensor in outputs):
                rows[:, int(outputs[operator.outputs[3]].item()) :] = 0
