"""A program as an ONNX model, with all that ONNX cannot say of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from boardrun.formats.torch.sizes import Condition
from boardrun.tensors.arrays import Array


@dataclass(frozen=True)
class Converted:
    """The model takes the inputs and then the state. It returns the outputs, the updated inputs and the new state."""

    path: Path
    layers: Mapping[str, str]  # the name of each node's layer, by the node's own
    updated_inputs: Sequence[str]
    state: Sequence[Array]  # the first values
    conditions: Sequence[Condition]  # on the inputs' sizes
