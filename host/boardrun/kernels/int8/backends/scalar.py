"""Cores that multiply one number at a time: RISC-V without vectors, and the Cortex-M0 and M3."""

from collections.abc import Sequence
from dataclasses import dataclass

from boardrun.kernels.int8.backends.base import Backend, Tile
from boardrun.kernels.int8.layers import Pool
from boardrun.kernels.int8.requantizing import Requantizer
from boardrun.tensors.arrays import Array


@dataclass(frozen=True)
class Scalar(Backend):
    product_sizes: Sequence[tuple[int, int]]  # pixels by channels, each as large as the registers allow
    most_sums: int  # that stay in registers beside a row of a depthwise layer's weights
    multiply_cost: int  # the instructions of one multiply-accumulate
    loads_ahead: bool = False  # whether a register can be spared, so that no load is used by the next instruction

    name = "scalar"
    template_folders = ("scalar",)
    headroom = 2  # the upper word of a product then has the bit that rounds it

    def product_tiles(self, weights: Array) -> Sequence[Tile]:
        return [Tile(pixels, channels) for pixels, channels in self.product_sizes]

    def product_cost(self, tile: Tile) -> float:
        loads = tile.pixels + tile.channels
        return loads + tile.pixels * tile.channels * self.multiply_cost

    def depthwise_tiles(self, weights: Array) -> Sequence[Tile]:
        return [Tile(pixels, 1) for pixels in range(1, self.most_sums + 1)]

    def depthwise_cost(self, tile: Tile, rows: int, columns: int, patch_columns: int) -> float:
        loads = rows * (columns + patch_columns)
        requantizing = 8 + 6 * tile.pixels
        return loads + rows * columns * tile.pixels * self.multiply_cost + requantizing

    def add_tile(self) -> Tile:
        return Tile(1, 8)

    def pool_tile(self, layer: Pool) -> Tile:
        return Tile(1, min(self.most_sums, 8))

    def quick_columns(self, requantizer: Requantizer) -> dict[str, Array]:
        # The upper word has one bit more than the product, so rounding the product is one more in the addend.
        addends = 2 * requantizer.addends + requantizer.rounds_product
        return {"multiplier": requantizer.multipliers, "addend": addends, "shift": requantizer.shifts + 1}


RISCV = Scalar([(4, 4), (3, 6), (5, 3), (2, 8), (1, 16)], most_sums=12, multiply_cost=2, loads_ahead=True)
THUMB_2 = Scalar([(2, 4), (3, 2), (1, 8)], most_sums=6, multiply_cost=1)
THUMB_1 = Scalar([(2, 2), (1, 4)], most_sums=3, multiply_cost=3)  # most of its instructions reach only 8 registers
