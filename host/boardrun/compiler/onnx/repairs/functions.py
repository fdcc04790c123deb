"""Operators that are made of others: ONNX's functions, and control flow that is decided before the run."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from boardrun.compiler.onnx.values import Node, Value
from boardrun.compiler.repairs import RefusedError

MOST_UNROLLED = 64  # iterations


def expand(node: Node) -> list[Value]:
    """Uses the operator's definition in the standard."""
    schema, body = node.schema, onnx.FunctionProto()
    if not schema.has_context_dependent_function:
        return node.builder.inline(schema.function_body, node.inputs, node)
    inputs = [value.name if value else "" for value in node.inputs]
    outputs = [f"output {place}" if is_wanted else "" for place, is_wanted in enumerate(node.wanted)]
    given = {name: value for name in schema.attributes if (value := node[name]) not in (None, [])}
    call = helper.make_node(node.operator, inputs, outputs, **given).SerializeToString()
    types = [value.type.SerializeToString() if value else b"" for value in node.inputs]
    newest = max(schema.context_dependent_function_opset_versions)
    try:
        body.ParseFromString(schema.get_context_dependent_function_with_opset_version(newest, call, types))
    except (RuntimeError, ValueError):
        body.Clear()
    if not body.node:
        raise RefusedError("ONNX has no definition of it for these inputs and attributes")
    return node.builder.inline(body, node.inputs, node)


def take_branch(node: Node) -> list[Value]:
    return node.builder.inline(node["then_branch" if node[0].array.item() else "else_branch"], [], node)


def _may_stop(loop: Node) -> bool:
    """As in onnxruntime, the body can end even a loop that was given no condition."""
    given, returned = loop["body"].input[1].name, loop["body"].output[0].name
    copies = [each.output[0] for each in loop["body"].node if each.op_type == "Identity" and each.input[0] == given]
    return returned not in (given, *copies) or bool(loop[1] and not (loop[1].tensor and loop[1].array.item()))


def has_fixed_count(loop: Node) -> bool:
    return bool(not _may_stop(loop) and loop[0] and loop[0].tensor and 0 < loop[0].array.item() <= MOST_UNROLLED)


def unroll_loop(node: Node) -> list[Value]:
    carried, rows, constant = node.inputs[2:], list[Any](), node.builder.constant
    for index in range(node[0].array.item()):
        _, *outputs = node.builder.inline(
            node["body"], [constant(np.array(index)), constant(np.array(True)), *carried], node
        )
        carried, rows = outputs[: len(carried)], [*rows, outputs[len(carried) :]]
    return carried + [stack(list(column), 0) for column in zip(*rows, strict=True)]


def with_true_condition(loop: Node) -> list[Value]:
    """One that is false at the start becomes a count of 0."""
    count = loop[0] or loop.builder.constant(np.array(np.iinfo(np.int32).max, np.int64))
    return loop.again(loop[1].then("Where", count, count.like(0)) if loop[1] else loop[0], np.array(True))


def scan_length(node: Node) -> int:
    """0 if it is dynamic."""
    size = node[len(node.inputs) - node["num_scan_inputs"]].shape[(node["scan_input_axes"] or [0])[0]]
    return size if isinstance(size, int) else 0


def is_plain_scan(node: Node) -> bool:
    has_options = any(any(value) for name, value in node.attributes.items() if name.startswith("scan_"))
    return not has_options and all(value.is_static for value in node.inputs)


def unroll_scan(node: Node) -> list[Value]:
    def option(name: str, place: int) -> int:
        return int(node[name][place]) if node[name] else 0

    first, length, rows = len(node.inputs) - node["num_scan_inputs"], scan_length(node), list[Any]()
    carried = node.inputs[:first]
    for step in range(length):
        given = [
            value.then(
                "Gather",
                ~step % length if option("scan_input_directions", at) else step,
                axis=option("scan_input_axes", at),
            )
            for at, value in enumerate(node.inputs[first:])
        ]
        outputs = node.builder.inline(node["body"], carried + given, node)
        carried, rows = outputs[:first], [*rows, outputs[first:]]
    return carried + [
        stack(list(column)[:: -1 if option("scan_output_directions", at) else 1], option("scan_output_axes", at))
        for at, column in enumerate(zip(*rows, strict=True))
    ]


def stack(values: list[Value], axis: int) -> Value:
    first, *others = (value.then("Unsqueeze", [axis]) for value in values)
    return first.then("Concat", *others, axis=axis)
