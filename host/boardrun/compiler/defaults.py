"""The flags that are better than IREE's own for a kind of core and a kind of model. docs/tuning.md has the reasons."""

import re
from collections.abc import Collection, Sequence

from boardrun.compiler.flags import Target
from boardrun.compiler.stages.launches import is_product
from boardrun.formats.table import SourceLayer

_TRANSPOSES = re.compile(r"transpose$|permute|einsum|attention|batch_matmul|linalg|dot", re.I)
_BYTES = re.compile(r"tensor<.*i8>")


def default_flags(flags: Sequence[str], layers: Collection[SourceLayer], types: Collection[str]) -> list[str]:
    """`types` are those of all the model's values."""
    target, chosen = Target.of(flags), []
    if not any(map(is_product, layers)):
        return []
    if target.triple.startswith("aarch64") and target.has("dotprod") and any(map(_BYTES.search, types)):
        chosen.append("--iree-opt-data-tiling")
    if target.vector_bits and not any(_TRANSPOSES.search(layer.operator) for layer in layers):
        chosen.append("--iree-global-opt-propagate-transposes=false")
    return chosen
