"""The quantized layers of one graph, and the tensors between them."""

from collections.abc import Hashable
from dataclasses import dataclass

from boardrun.kernels.int8.layers import Layer


@dataclass(frozen=True)
class Step:
    """A layer in its graph. Tensors go by any keys that the format likes.

    A tensor need only have as many elements as the layer's shape for it, so a reshape between steps is no step.
    """

    layer: Layer
    inputs: tuple[Hashable, ...]
    output: Hashable
