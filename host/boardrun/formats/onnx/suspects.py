"""One layer as an ONNX model of its own, to learn whether it is why the whole failed to compile."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace

import onnx
from onnx import helper

from boardrun.formats.onnx.rewriter import RewrittenLayer, layer_name
from boardrun.formats.onnx.values import Value, attribute_value
from boardrun.rewriting.repairs import Suspect

_CHARACTERS_SHOWN = 40  # of an attribute's value


def suspect(layer: RewrittenLayer, source: onnx.ModelProto) -> Suspect:
    def model(node: onnx.NodeProto, inputs: Mapping[str, Value]) -> bytes:
        declared = [helper.make_value_info(name, each.type) for name, each in inputs.items() if not each.tensor]
        constants = [
            helper.make_node("Constant", [], [name], value=each.builder.weights.whole(each.tensor))
            for name, each in inputs.items()
            if each.tensor
        ]
        outputs = [helper.make_value_info(name, types[name]) for name in node.output if name in types]
        graph = helper.make_graph([*constants, node], "main", declared, outputs)
        return bytes(helper.make_model(graph, opset_imports=source.opset_import).SerializeToString())

    def variants() -> Iterator[tuple[str, bytes]]:
        for place, attribute in enumerate(node.attribute):
            plain = deepcopy(node)
            del plain.attribute[place]
            yield f"{attribute.name}={str(attribute_value(attribute))[:_CHARACTERS_SHOWN]}", model(plain, layer.inputs)
        for place, name in list(enumerate(node.input))[1:]:
            plain = deepcopy(node)
            plain.input[place] = ""
            if name:
                yield f'its optional input {place} ("{name}")', model(plain, layer.inputs)
        if dynamic := {name: value for name, value in layer.inputs.items() if value.dtype and not value.is_static}:
            yield "dynamic sizes", model(node, {**layer.inputs, **{name: _static(x) for name, x in dynamic.items()}})

    node = layer.node
    if layer.refusal:
        return Suspect(layer_name(node), node.op_type, layer.refusal)
    types = {name: value.type for name, value in layer.outputs.items() if value.dtype}
    given = [layer.inputs[name] for name in node.input if name]
    words = ", ".join(f"constant {value}" if value.tensor else str(value) for value in given)
    kind = words, *(attribute.SerializeToString() for attribute in node.attribute)
    content = model(node, layer.inputs) if types and all(value.dtype for value in given) else b""
    return Suspect(layer_name(node), node.op_type, "", words, content, kind, variants)


def _static(value: Value) -> Value:
    sizes = [size if isinstance(size, int) else 8 for size in value.shape]
    return replace(value, type=helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes))
