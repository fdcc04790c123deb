"""Finds the files in which an ONNX model keeps its weights."""

from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import Message


def external_locations(model: onnx.ModelProto) -> list[str]:
    return sorted({entry.value for each in _tensors(model) for entry in each.external_data if entry.key == "location"})


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Wherever they are: initializers, attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)
