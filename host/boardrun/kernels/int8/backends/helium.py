"""Helium, the vectors of 16 bytes that the Cortex-M55 has. Only its integer instructions are used."""

from collections.abc import Sequence

import numpy as np

from boardrun.kernels.int8.backends.base import Backend, Tile
from boardrun.kernels.int8.layers import MaxPool, Pool
from boardrun.kernels.int8.requantizing import Requantizer
from boardrun.tensors.arrays import Array

_VECTOR_BYTES = 16
_WORD_LANES = 4
_BLOCK = 8  # the channels that are requantized together, as two vectors of words
_MOST_PIXELS = 32
_MOST_ROW_BYTES = 2048  # of a product's inputs, which may have to be gathered in scratch memory


class Helium(Backend):
    name = "helium"
    template_folders = ("helium", "scalar")
    channel_step = _BLOCK

    def product_tiles(self, weights: Array) -> Sequence[Tile]:
        most_pixels = np.clip(_MOST_ROW_BYTES // weights.shape[1], 2, _MOST_PIXELS)
        return [Tile(pixels, _BLOCK, lanes=_BLOCK) for pixels in (1, *range(2, most_pixels + 1, 2))]

    def product_cost(self, tile: Tile) -> float:
        loads = 1 + tile.channels if tile.pixels == 1 else tile.pixels * (1 + tile.channels / 2)
        starting = 6  # a tile's own share, at a usual depth
        return (loads + tile.pixels * tile.channels + starting) / _VECTOR_BYTES

    def vector_channels(self, channels: int) -> list[range]:
        """Returns the channels of a block that each of its vectors has, as helium/requantize.c.jinja explains."""
        if channels <= _WORD_LANES:
            return [range(channels)]
        return [range(0, channels, 2), range(1, channels, 2)]

    def product_passes(self, tile: Tile) -> list[list[int]]:
        """Returns the channels whose sums are in registers together."""
        vectors = [list(channels) for channels in self.vector_channels(tile.channels)]
        if tile.pixels == 1:
            return [[channel for vector in vectors for channel in vector]]
        return vectors

    def pack_product(self, block: Array, tile: Tile, weights: Array) -> Array:
        """The first step takes what does not fill a vector, so that no later one reads past the end of a row."""
        depth = block.shape[1]
        later_steps = range(depth % _VECTOR_BYTES or _VECTOR_BYTES, depth, _VECTOR_BYTES)
        passes = [np.split(block[channels], later_steps, axis=1) for channels in self.product_passes(tile)]
        return np.concatenate([step.ravel() for steps in passes for step in steps]).astype(np.int8)

    def product_scratch(self, tile: Tile, depth: int) -> int:
        return 2 * tile.pixels * _VECTOR_BYTES

    def depthwise_tiles(self, weights: Array) -> Sequence[Tile]:
        return [Tile(pixels, _BLOCK, channel_step=_WORD_LANES, lanes=_BLOCK) for pixels in (1, 2)]

    def depthwise_cost(self, tile: Tile, rows: int, columns: int, patch_columns: int) -> float:
        return rows * (columns + patch_columns + 4 * columns * tile.pixels) + 10 + 10 * tile.pixels

    def add_tile(self) -> Tile:
        return Tile(1, 4 * _BLOCK)

    def pool_tile(self, layer: Pool) -> Tile:
        if isinstance(layer, MaxPool):
            return Tile(1, 4 * _VECTOR_BYTES)
        return Tile(1, 2 * _BLOCK)

    def quick_columns(self, requantizer: Requantizer) -> dict[str, Array]:
        return {"multiplier": requantizer.multipliers, "left_shift": -requantizer.shifts}
