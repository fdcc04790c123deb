"""The open sizes of a function's tensors, as the symbols that kernels take."""

from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith

from boardrun.compiler.ir_repairs.loops import size_of, size_value
from boardrun.kernels.floats.sizes import OpenSize, Size
from boardrun.rewriting.operations import index_value


class Symbols:
    """Sizes with one symbol are equal in every call. Those with different symbols may be equal too."""

    def __init__(self) -> None:
        self._origins: list[Any] = []  # a scalar, or a tensor and one of its axes
        self._sizes: dict[Any, Size] = {}

    def shape(self, tensor: Any) -> list[Size]:
        return [self._size(size_of(tensor, axis)) for axis in range(tensor.type.rank)]

    def note_shape(self, tensor: Any, shape: list[Size]) -> None:
        """Records the sizes of a tensor whose maker does not show them."""
        self._sizes |= {(tensor, axis): size for axis, size in enumerate(shape)}

    def write(self, size: Size) -> Any:
        """Writes a size as an index, at the insertion point."""
        if isinstance(size, int):
            return index_value(size)
        factors = [self._write_symbol(symbol) for symbol in size.symbols]
        result = factors.pop() if size.factor == 1 else index_value(size.factor)
        for factor in factors:
            result = arith.muli(result, factor)
        return result

    def _write_symbol(self, symbol: int) -> Any:
        origin = self._origins[symbol]
        if isinstance(origin, tuple):
            return size_value(*origin)
        return origin if isinstance(origin.type, ir.IndexType) else arith.index_cast(ir.IndexType.get(), origin)

    def _size(self, origin: Any) -> Size:
        if isinstance(origin, int):
            return origin
        if origin not in self._sizes:
            self._sizes[origin] = OpenSize(1, (len(self._origins),))
            self._origins.append(origin)
        return self._sizes[origin]
