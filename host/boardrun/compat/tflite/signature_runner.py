"""Calls one of a model's signatures by the names that it gives its tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boardrun.compat.tflite.errors import InputValueError
from boardrun.compat.tflite.subgraph import Subgraph
from boardrun.formats.tflite.file import SignatureDef
from boardrun.tensors.arrays import Array


class SignatureRunner:
    def __init__(self, signature: SignatureDef, subgraph: Subgraph, invoke: Callable[[Subgraph], None]) -> None:
        self._signature = signature
        self._subgraph = subgraph
        self._invoke = invoke

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        indices = self._signature.inputs
        if inputs.keys() != indices.keys():
            raise InputValueError(f"expected the inputs {list(indices)}, got {list(inputs)}")
        for name, value in inputs.items():
            self._subgraph.resize(indices[name], np.shape(value), strict=False)
        self._subgraph.allocate()
        for name, value in inputs.items():
            self._subgraph.set(indices[name], value)
        self._invoke(self._subgraph)
        return {name: self._subgraph.get(index) for name, index in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._signature.outputs.items()}
