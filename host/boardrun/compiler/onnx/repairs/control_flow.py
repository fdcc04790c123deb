"""Branches and loops."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from boardrun.compiler.onnx.values import Node, Value

MOST_UNROLLED = 64  # iterations


def take_branch(node: Node) -> list[Value]:
    return node.builder.inline(node["then_branch" if node[0].array.item() else "else_branch"], [], node)


def may_stop_early(loop: Node) -> bool:
    """As in onnxruntime, the body can end even a loop that was given no condition."""
    body = loop["body"]
    name, constants = body.output[0].name, {each.name: each for each in body.initializer}
    for each in reversed(body.node):
        if each.op_type in ("Identity", "Cast") and each.output[0] == name:
            name = each.input[0]
        elif each.op_type == "Constant" and each.attribute[0].name == "value":
            constants[each.output[0]] = each.attribute[0].t
    returned = constants.get(name) or (name in loop.scope[0] and loop.scope[0][name].tensor)
    goes_on = name == body.input[1].name or (returned and numpy_helper.to_array(returned).all())
    return not goes_on or bool(loop[1] and not (loop[1].tensor and loop[1].array.item()))


def has_fixed_count(loop: Node) -> bool:
    return bool(loop[0] and loop[0].tensor and 0 < loop[0].array.item() <= MOST_UNROLLED)


def has_rows(loop: Node) -> bool:
    return len(loop.wanted) > len(loop.inputs) - 2


def unroll_loop(node: Node) -> list[Value]:
    carried, rows, constant = node.inputs[2:], list[Any](), node.builder.constant
    for index in range(node[0].array.item()):
        _, *outputs = node.builder.inline(
            node["body"], [constant(np.array(index)), constant(np.array(True)), *carried], node
        )
        carried, rows = outputs[: len(carried)], [*rows, outputs[len(carried) :]]
    return carried + [stack(list(column), 0) for column in zip(*rows, strict=True)]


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
