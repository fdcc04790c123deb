"""A convolution or a dense layer, as a product of matrices: each pixel's window is a row of the inputs.

The constants are, for each block of channels, its weights and then its words of the channels' table.
"""

import math

import numpy as np

from boardrun.kernels.int8.backends.base import Backend, Tile
from boardrun.kernels.int8.layers import Convolution, Slide
from boardrun.kernels.int8.packing import WORD_BYTES, ChannelTable, as_words, round_up, with_zeros
from boardrun.kernels.int8.plans.plan import Plan, headroom_of, split_channels
from boardrun.kernels.int8.plans.weighted import plan_sums, with_plain_constants
from boardrun.kernels.int8.scaling import HIGHEST, LOWEST
from boardrun.tensors.arrays import Array


def plan_convolution(layer: Convolution, backend: Backend) -> Plan:
    layer = with_plain_constants(layer)
    requantizer, columns = plan_sums(layer, backend)
    headroom = headroom_of(requantizer, backend)
    weights, offsets = _as_bytes(layer.weights.reshape(len(layer.weights), -1))
    if offsets.any():
        columns["weight_offset"] = offsets << headroom

    channels, window_bytes = weights.shape
    pixels = math.prod(layer.output_shape[:3])
    tile = _choose_tile(backend, weights, pixels)
    depth = round_up(window_bytes, tile.depth_step)
    if tile.weave:
        columns["start"] = tile.weave.starts(weights)
    table = ChannelTable(columns, tile.lanes)
    runs = split_channels(channels, tile)
    parts = []
    for run in runs:
        for first in run.starts:
            block = with_zeros(weights[first : first + run.channels], (run.tile.channels, depth))
            parts.append(backend.pack_product(block, run.tile, weights))
            parts.append(table.pack(first, run.tile.channels))

    is_pointwise = _takes_each_pixel(layer.window.down) and _takes_each_pixel(layer.window.across)
    gathers = not is_pointwise or depth != window_bytes  # or the inner loop would read past the input's end
    rows_bytes = round_up(tile.pixels * depth, WORD_BYTES) if gathers else 0
    values = {
        "tile": tile,
        "runs": runs,
        "pixels": pixels,
        "depth": depth,
        "window_bytes": window_bytes,
        "gathers": gathers,
        "rows_bytes": rows_bytes,
        "weights": weights,
        "table": table,
        "requantizer": requantizer,
        "headroom": headroom,
    }
    return Plan("convolution", values, as_words(parts), rows_bytes + backend.product_scratch(tile, depth))


def _as_bytes(weights: Array) -> tuple[Array, Array]:
    """Returns int8 weights, and for each channel the offset that all its weights lack.

    A weight less its zero point may need 9 bits. The kernel then adds the offset times the sum of the window.
    """
    fits_as_a_whole = int(weights.max()) - int(weights.min()) <= HIGHEST - LOWEST
    axis = None if fits_as_a_whole else 1
    least_offset = weights.max(axis=axis) - HIGHEST
    most_offset = weights.min(axis=axis) - LOWEST
    offsets = np.clip(np.zeros(len(weights), np.int64), least_offset, most_offset)
    return (weights - offsets[:, np.newaxis]).astype(np.int8), offsets


def _choose_tile(backend: Backend, weights: Array, pixels: int) -> Tile:
    channels, depth = weights.shape

    def cost(tile: Tile) -> float:
        blocks = sum(run.count * backend.product_cost(run.tile) for run in split_channels(channels, tile))
        weaving = backend.weaving_cost(tile, channels, depth) if tile.weave else 0
        return round_up(pixels, tile.pixels) / tile.pixels * (blocks * round_up(depth, tile.depth_step) + weaving)

    def fits(tile: Tile) -> bool:
        return tile.pixels <= pixels and (tile.weave is None or tile.weave.fits(weights))

    return min(filter(fits, backend.product_tiles(weights)), key=cost)


def _takes_each_pixel(slide: Slide) -> bool:
    return slide.taps == 1 and slide.positions == slide.length and not slide.is_padded
