"""Each format's own framework. Only the reference's process imports the modules here, which have a class like this."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from boardrun.tensors.arrays import Array
from boardrun.verification.graph import Graph, Part


class Framework(Protocol):
    """Made from the model's path and the name of a function."""

    name: str  # with its version
    graph: Graph

    def run(self, part: Part, inputs: Sequence[Array]) -> list[Array | None]:
        """An output that is no tensor is None."""

    def write(self, path: Path, part: Part, values: Mapping[str, Array], fixed: Sequence[str]) -> None:
        """Saves a part as a model. `values` has its inputs and outputs, and the inputs in `fixed` become constants."""
