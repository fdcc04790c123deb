"""What a repair of the IR is told about the operation that it may rewrite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from boardrun.formats.table import SourceLayer
from boardrun.rewriting.locations import places


@dataclass(frozen=True)
class Site:
    """One operation of the module, with the facts of the compilation that it belongs to."""

    operation: Any
    flags: Sequence[str]  # of iree-compile, which tell the core
    layers: Mapping[str, SourceLayer]  # of the whole source, by what stands for each in MLIR's locations
    has_size_checks: bool  # whether the source's reader has checked that dynamic sizes fit each other

    @property
    def source_layer(self) -> SourceLayer | None:
        """Returns the layer that the operation was made from, if its location tells."""
        known = (self.layers[place] for place in places(self.operation.location) if place in self.layers)
        return next(known, None)

    @property
    def operator(self) -> str:
        """Returns the source's name for the operator that it was made from, or "" if its location does not tell."""
        layer = self.source_layer
        return layer.operator if layer else ""

    @property
    def is_from_stablehlo(self) -> bool:
        """StableHLO defines a result for every index and every divisor."""
        return self.operator.startswith(("stablehlo.", "vhlo."))

    @property
    def layer(self) -> str:
        """Names the operation's layer for a message, as in `Gather in "embed"` or `tosa.gather at line 7`."""
        layer = self.source_layer
        return str(self.operation.name) if layer is None else layer.description
