"""Each format's own framework. Only the reference's process imports the modules here, which have a class like this."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from boardrun.formats.graph import Graph, Part
from boardrun.formats.sequences import Calls
from boardrun.tensors.arrays import Array


class Framework(Protocol):
    """Made from the model's path and the name of a function."""

    name: str  # with its version
    graph: Graph
    opinions: Sequence[str]  # the names of other implementations, as a sentence would give them

    def run(self, part: Part, calls: Calls, opinion: str) -> list[list[Array | None]]:
        """Makes the calls from the first state, in one of `opinions` unless that is "". No tensor comes as None."""

    def write(self, path: Path, part: Part, values: Mapping[str, Array], fixed: Sequence[str]) -> None:
        """Saves a part as a model. `values` has its inputs and outputs, and the inputs in `fixed` become constants."""
