"""Cores that multiply one number at a time: RISC-V without vectors, and the Cortex-M0 and M3."""

from collections.abc import Sequence
from dataclasses import dataclass

from boardrun.kernels.int8.backends.base import Backend, Tile
from boardrun.kernels.int8.layers import Pool
from boardrun.kernels.int8.requantizing import Requantizer
from boardrun.kernels.int8.weaving import FOUR_PIXELS, THREE_PIXELS
from boardrun.tensors.arrays import Array


@dataclass(frozen=True)
class Scalar(Backend):
    tiles: Sequence[Tile]  # of a convolution, each as large as the registers allow
    most_sums: int  # that stay in registers beside a row of a depthwise layer's weights
    multiply_cost: int  # the instructions of one multiply-accumulate
    loads_ahead: bool = False  # whether a register can be spared, so that no load is used by the next instruction
    byte_reach: int = 2048  # how many bytes a load reaches from a pointer

    name = "scalar"
    template_folders = ("scalar",)
    short_run_bytes = 12
    headroom = 2  # the upper word of a product then has the bit that rounds it

    def product_tiles(self, weights: Array) -> Sequence[Tile]:
        return self.tiles

    def product_cost(self, tile: Tile) -> float:
        loads = tile.strands + tile.channels
        return loads + tile.strands * tile.channels * self.multiply_cost

    def weaving_cost(self, tile: Tile, channels: int, depth: int) -> float:
        return tile.pixels * (4.5 * depth + 3 * channels)

    def product_scratch(self, tile: Tile, depth: int) -> int:
        return tile.weave.strand_bytes * tile.strands * depth if tile.weave else 0

    def copies_rows(self, tile: Tile) -> bool:
        return tile.weave is not None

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


RISCV = Scalar(
    tiles=[
        Tile(6, 4, weave=THREE_PIXELS),
        Tile(3, 8, weave=THREE_PIXELS),
        Tile(4, 5, weave=FOUR_PIXELS),
        Tile(4, 4),
        Tile(2, 8),
        Tile(1, 16),
    ],
    most_sums=12,
    multiply_cost=2,
    loads_ahead=True,
)
THUMB_2 = Scalar(
    tiles=[Tile(3, 4, weave=THREE_PIXELS), Tile(4, 2, weave=FOUR_PIXELS), Tile(2, 4), Tile(1, 8)],
    most_sums=6,
    multiply_cost=1,
)
# Only 8 of its registers can load and multiply. The sums are kept in the others.
THUMB_1 = Scalar(
    tiles=[Tile(3, 2, weave=THREE_PIXELS), Tile(4, 2, weave=FOUR_PIXELS), Tile(2, 2), Tile(1, 4)],
    most_sums=5,
    multiply_cost=3,
    byte_reach=32,
)
# For the few layers that the vectors of a big core cannot take.
PORTABLE = Scalar(tiles=[Tile(2, 4), Tile(1, 8)], most_sums=6, multiply_cost=2)
