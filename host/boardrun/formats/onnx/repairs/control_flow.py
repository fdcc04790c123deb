"""Loop and Scan."""

from dataclasses import replace

import numpy as np
from onnx import helper, numpy_helper

from boardrun.formats.onnx.graphs import graphs
from boardrun.formats.onnx.values import OnnxNode, Value
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import equal
from boardrun.kernels.mlir.positions import LARGEST
from boardrun.rewriting.expansion import MOST_UNROLLED_NODES

_MOST_UNROLLED = 64  # iterations


def may_stop_early(loop: OnnxNode) -> bool:
    """As in onnxruntime, the body can end even a loop that was given no condition."""
    body = loop["body"]
    name = body.output[0].name
    constants = {each.name: each for each in body.initializer}
    for each in reversed(body.node):
        if each.op_type in ("Identity", "Cast") and each.output[0] == name:
            name = each.input[0]
        elif each.op_type == "Constant" and each.attribute[0].name == "value":
            constants[each.output[0]] = each.attribute[0].t
    returned = constants.get(name) or (name in loop.scope[0] and loop.scope[0][name].tensor)
    goes_on = name == body.input[1].name or (returned and numpy_helper.to_array(returned).all())
    return not goes_on or bool(loop[1] and not (loop[1].tensor and loop[1].array.item()))


def can_be_unrolled(loop: OnnxNode) -> bool:
    if may_stop_early(loop) or not (loop[0] and loop[0].tensor):
        return False
    count = int(loop[0].array.item())
    nodes = sum(len(graph.node) for graph in graphs(loop["body"]))
    return 0 < count <= _MOST_UNROLLED and loop.builder.copies * count * nodes <= MOST_UNROLLED_NODES


def has_open_rows(loop: OnnxNode) -> bool:
    """Their number must be known before it starts."""
    return len(loop.wanted) > len(loop.inputs) - 2 and (not loop[0] or may_stop_early(loop))


def unroll_loop(node: OnnxNode) -> list[Value]:
    builder = node.builder
    count = int(node[0].array.item())
    carried = node.inputs[2:]
    rows = []
    builder.copies *= count
    try:
        for index in range(count):
            counters = builder.constant(np.array(index)), builder.constant(np.array(True))
            _, *outputs = builder.inline(node["body"], [*counters, *carried], node)
            rows.append(outputs[len(carried) :])
            carried = outputs[: len(carried)]
    finally:
        builder.copies //= count
    return carried + [stack(list(column), 0) for column in zip(*rows, strict=True)]


def scan_as_loop(node: OnnxNode) -> list[Value]:
    def option(name: str, place: int) -> int:
        return int(node[name][place]) if node[name] else 0

    def placed(at: int, rows: Value) -> Value:
        if option("scan_output_directions", at):
            rows = rows.then("Slice", [-1], [-LARGEST], [0], [-1])
        order = list(range(1, rows.rank))
        order.insert(axis := option("scan_output_axes", at) % rows.rank, 0)
        return rows.then("Transpose", perm=order) if axis else rows

    def check(kernel: KernelWriter, *scanned: Tensor) -> None:
        length, *others = (each.shape[option("scan_input_axes", at)] for at, each in enumerate(scanned))
        for other in others:
            kernel.require(equal(length, other), "inputs of Scan with one length")

    first = len(node.inputs) - node["num_scan_inputs"]
    own = node["body"]
    outer = dict(node.scope[0])
    index = f"{node[first].name} index"
    go = f"{node[first].name} go"
    gathers = []
    for at, (value, row) in enumerate(zip(node.inputs[first:], own.input[first:], strict=True)):
        axis = option("scan_input_axes", at)
        if option("scan_input_directions", at):
            value = value.then("Slice", [-1], [-LARGEST], [axis], [-1])
        outer[name := f"{value.name} scanned"] = value
        gathers.append(helper.make_node("Gather", [name, index], [row.name], axis=axis))
    counters = [helper.make_empty_tensor_value_info(name) for name in (index, go)]
    sides = [*counters, *own.input[:first]], [counters[1], *own.output]
    body = helper.make_graph([*gathers, *own.node], own.name, *sides, own.initializer)
    node.kernel(check, *node.inputs[first:])
    length = node[first].shape[axis := option("scan_input_axes", 0)]
    count = length if isinstance(length, int) else node[first].then("Shape").then("Gather", axis)
    loop = OnnxNode(node.builder, "Loop", [count, None, *node.inputs[:first]], {"body": body}, node.wanted)
    outputs = node.builder.add(replace(loop, scope=(outer, node.scope[1])))
    return outputs[:first] + [placed(*each) for each in enumerate(outputs[first:])]


def stack(values: list[Value], axis: int) -> Value:
    first, *others = (value.then("Unsqueeze", [axis]) for value in values)
    return first.then("Concat", *others, axis=axis)
