"""Lists the data files of an ONNX model: `python -m boardrun.formats.onnx.data_files MODEL LIST.json`."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message


def data_file_names(model: onnx.ModelProto) -> list[str]:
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


if __name__ == "__main__":
    with suppress(DecodeError):  # the importer reports that
        names = data_file_names(onnx.load(sys.argv[1], format="protobuf", load_external_data=False))
        Path(sys.argv[2]).write_text(json.dumps([name for name in names if isinstance(name, str)]))
