"""Puts kernels in a module. Each is launched as a small executable of IREE's, which calls a function in C."""

from collections.abc import Hashable, Sequence, Set

from boardrun.kernels.int8.layers import Layer
from boardrun.kernels.int8.network import Step
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor


class Int8Kernels:
    """Is made by the compiler for one model and one core, and given to the model's reader."""

    def serves(self, layer: Layer) -> bool:
        """Returns whether there is a kernel for the layer. Any other stays with IREE."""
        raise NotImplementedError

    def simplify(self, steps: Sequence[Step], kept: Set[Hashable]) -> list[Step]:
        """Returns the same steps without their constant channels. The tensors in `kept` keep their shapes."""
        raise NotImplementedError

    def launch(self, kernel: KernelWriter, layer: Layer, *inputs: Tensor) -> Tensor:
        """Writes the layer's launch, and returns its output. An input need only have the right number of elements."""
        raise NotImplementedError
