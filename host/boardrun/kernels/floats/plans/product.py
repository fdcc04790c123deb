"""Plans a convolution or a product of matrices."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boardrun.kernels.floats.formulas import Access, instructions_of
from boardrun.kernels.floats.layers import Border, Product
from boardrun.kernels.floats.plans.plan import (
    Core,
    Plan,
    Tile,
    choose_grid,
    count_tiles,
    is_unrolled,
    widths_within,
    without_repeats,
)
from boardrun.kernels.floats.sizes import Size, estimate, quotient
from boardrun.kernels.floats.walks import Step, Walk, joined, stride_within
from boardrun.tensors.arrays import Array

MOST_PADDED_TAPS = 64  # since each is a bit of a word
LONGEST_PADDED_AXIS = 2048  # since each of its places has such a word
_MOST_PIXELS = 14
_MOST_POINTERS = 8  # which all stay in registers, where a tile's pixels are not evenly spaced
_BUSY_TOTALS = 8  # fewer leave a core waiting for its own last sum
_TILES_IN_BLOCK = 32  # whose inputs stay in the cache while all the weights pass by
_CACHED_BYTES = 256 * 1024  # what the second cache of most cores holds
_CACHE_LINE_BYTES = 64


class _Choice(NamedTuple):
    line: Size  # the pixels lie in lines of this many, and no tile crosses from one line to the next
    tile: Tile


def plan_product(layer: Product, core: Core) -> Plan:
    layer = _with_longest_run(layer)
    shares = {line: _share_inside(layer, line) for line in _lines(layer)}
    line, tile = min(_choices(layer, core), key=lambda choice: _cost(layer, core, choice, shares[choice.line]))
    packed = pack_weights(layer.weights, tile) if isinstance(layer.weights, np.ndarray) else None
    channel_tiles = count_tiles(layer.channels, tile.channels)
    pixel_tiles = _pixel_tiles(layer, _Choice(line, tile))
    macs = layer.pixels * layer.channels * layer.depth
    grid = choose_grid(
        core,
        macs // tile.lanes if isinstance(macs, int) else macs,
        pixel_tiles if isinstance(layer.pixels, int) else layer.pixels,
        channel_tiles,
        cuts_channels_first=packed is not None and _has_more_weights_than_inputs(layer),
    )
    block = min(_TILES_IN_BLOCK, count_tiles(pixel_tiles, grid.pixels))
    inside_tables = [_taps_inside(layer, border) for border in layer.borders]
    values = {
        "line": line,
        "loops": layer.loops,
        "lines": quotient(layer.pixels, line),
        "weight_pixels": _weight_pixels(layer, packed),
        "block": _TILES_IN_BLOCK,
        "by_lane": core.unit.lanes if _loads_inputs_as_vectors(layer, core) else 0,
        "walks_pointers": core.unit.has_scalar_factors and not _is_evenly_spaced(layer, line),
        "depth_at_once": _depth_at_once(layer, core, tile),
        "prefetch_bytes": _prefetch_bytes(packed, core, tile, block),
        "cache_line_bytes": _CACHE_LINE_BYTES,
        "inside_tables": inside_tables,
        "tap_word": "unsigned" if all(max(table) < 2**32 for table in inside_tables) else "unsigned long long",
        "skips_taps": shares[line] < 1,
        "unrolls_result": is_unrolled(layer.result),
    }
    return Plan("product", _with_smaller_tiles(layer, line, tile), grid, values, packed)


def _with_longest_run(layer: Product) -> Product:
    """Joins the innermost loops where the inputs follow evenly, as do the taps of a window's row without padding."""
    if layer.borders:
        return layer
    loops = list(layer.loops)
    while len(loops) > 1 and loops[-2].input_stride == loops[-1].size * loops[-1].input_stride:
        inner = loops.pop()
        loops[-1] = inner._replace(size=loops[-1].size * inner.size)
    return replace(layer, loops=tuple(loops))


def pack_weights(weights: Array, tile: Tile) -> Array:
    """Returns the weights in the order in which the kernel reads them: by group, tile, depth and channel."""
    groups, *loops, channels = weights.shape
    width = min(channels, tile.channels)  # in a narrower layer, the last vector overlaps the one before it
    packed = np.empty((groups, count_tiles(channels, width), *loops, width), np.float32)
    for number in range(packed.shape[1]):
        first = min(number * width, channels - width)
        packed[:, number] = weights[..., first : first + width]
    return packed.reshape(*packed.shape[:2], -1, width)


def _choices(layer: Product, core: Core) -> Iterator[_Choice]:
    widths = widths_within(layer.channels, core.unit.lanes * core.unit.longest_group)
    for lanes in [width for width in widths if width >= core.unit.lanes] or widths[:1]:
        yield from _choices_of_width(layer, core, lanes)
    if isinstance(layer.channels, int) and core.unit.has_vector_of(layer.channels):
        yield from _choices_of_width(layer, core, layer.channels)


def _choices_of_width(layer: Product, core: Core, lanes: int) -> Iterator[_Choice]:
    unit = core.unit
    registers = unit.registers_of(lanes)
    by_lane = _loads_inputs_as_vectors(layer, core)
    most_vectors = count_tiles(layer.channels, lanes) if isinstance(layer.channels, int) else 2
    for line in _lines(layer):
        most_pixels = _MOST_PIXELS if _is_evenly_spaced(layer, line) else _MOST_POINTERS
        if isinstance(line, int):
            most_pixels = min(most_pixels, line)
        for pixels, vectors in itertools.product(range(1, most_pixels + 1), range(1, min(most_vectors, 8) + 1)):
            held_inputs = pixels if by_lane or unit.lanes == 1 else int(not unit.multiplies_by_scalar)
            held_weights = vectors if pixels > 1 else 1
            held_products = vectors if unit.adds_apart else 0
            tile = Tile(pixels, vectors, lanes)
            fits = pixels * vectors + held_inputs + held_weights + held_products <= registers
            if fits and _is_wanted(layer, core, tile):
                yield _Choice(line, tile)


def _is_wanted(layer: Product, core: Core, tile: Tile) -> bool:
    if core.tile and tile.pixels > core.tile.pixels:
        return False
    if layer.tile_channels is not None:
        return tile.channels == layer.tile_channels
    if core.tile is None:
        return True
    # A layer of one pixel may give all the tile's registers to its channels.
    registers = core.tile.vectors * (core.tile.pixels if layer.pixels == 1 else 1)
    return tile.channels <= registers * core.unit.lanes


def _lines(layer: Product) -> list[Size]:
    """Returns all the pixels that share their weights, and then the runs of them that lie evenly in the input."""
    if isinstance(layer.weights, Access):
        last = joined(layer.weights.pixels)[-1:]
        sharing = last[0].size if last and last[0].stride == 0 else 1
    else:
        assert layer.weights is not None
        sharing = quotient(layer.pixels, len(layer.weights)) or 1
    walks = [layer.input.pixels, *(border.pixels for border in layer.borders)]
    runs = [step.size for walk in walks for step in joined(walk)[-1:] if quotient(sharing, step.size) is not None]
    return list(dict.fromkeys([sharing, *runs]))


def _is_evenly_spaced(layer: Product, line: Size) -> bool:
    return not layer.borders and stride_within(layer.input.pixels, line) is not None


def _loads_inputs_as_vectors(layer: Product, core: Core) -> bool:
    inner = layer.loops[-1]
    return core.unit.multiplies_by_lane and inner.input_stride == 1 and estimate(inner.size) >= core.unit.lanes


def _pixel_tiles(layer: Product, choice: _Choice) -> int:
    lines = estimate(layer.pixels) // estimate(choice.line)
    return lines * count_tiles(choice.line, choice.tile.pixels)


def _cost(layer: Product, core: Core, choice: _Choice, share_inside: float) -> float:
    """Returns about how many instructions the layer takes, where a load counts for half of one."""
    line, tile = choice
    totals = tile.pixels * tile.vectors
    input_loads = tile.pixels / core.unit.lanes if _loads_inputs_as_vectors(layer, core) else tile.pixels
    loads = tile.vectors + input_loads
    step = max(totals, loads, _BUSY_TOTALS) + loads / 2
    if core.unit.has_scalar_factors:  # such a core seldom loads and multiplies at once
        step = (totals + tile.vectors) * core.unit.cost_of(tile.lanes) + input_loads
    depth = estimate(layer.depth)
    if 4 * depth * tile.channels > _CACHED_BYTES:  # then the weights come from further away
        step += tile.vectors
    per_pixel = 0.0
    if stride_within(layer.input.pixels, line) is None:
        per_pixel += 8 * (1 + len(layer.borders))
    if not _is_evenly_spaced(layer, line):
        per_pixel += 3 * depth / estimate(layer.loops[-1].size)
    one_tile = depth * share_inside * step + tile.pixels * per_pixel + totals * (2 + instructions_of(layer.result)) + 20
    return one_tile * _pixel_tiles(layer, choice) * count_tiles(layer.channels, tile.channels)


def _share_inside(layer: Product, line: Size) -> float:
    """Returns the share of the taps that a tile computes. It skips those that lie outside for its whole line."""
    share = 1.0
    for border in layer.borders:
        if border.loop is not None and stride_within(border.pixels, line) == 0:
            taps = range(estimate(layer.loops[border.loop].size))
            stride = min((estimate(step.stride) for step in border.pixels if step.stride), default=1)
            places = [start + tap * border.dilation for start in _window_starts(border)[::stride] for tap in taps]
            share *= sum(0 <= place < border.length for place in places) / len(places)
    return share


def _window_starts(border: Border) -> range:
    last = sum((estimate(step.size) - 1) * estimate(step.stride) for step in border.pixels if step.stride)
    return range(border.start, border.start + last + 1)


def _with_smaller_tiles(layer: Product, line: Size, tile: Tile) -> list[Tile]:
    """Adds the tiles for a call whose open sizes are too small for the best one."""
    tiles = [tile]
    if not isinstance(line, int):
        tiles.append(tile._replace(pixels=1))
    if not isinstance(layer.channels, int):
        tiles += [Tile(1, 1, lanes) for lanes in (min(4, tile.lanes), 1)]
    return without_repeats(tiles)


def _has_more_weights_than_inputs(layer: Product) -> bool:
    if not isinstance(layer.pixels, int):  # which may be a single one
        return True
    return estimate(layer.depth * layer.channels) > layer.pixels * estimate(layer.loops[-1].size)


def _weight_pixels(layer: Product, packed: Array | None) -> Walk:
    """Returns how the pixels move through the weights."""
    if packed is None:
        assert isinstance(layer.weights, Access)
        return layer.weights.pixels
    return Step(len(packed), packed[0].size), Step(quotient(layer.pixels, len(packed)) or 1, 0)


def _depth_at_once(layer: Product, core: Core, tile: Tile) -> int:
    """Returns how often the inner loop is unrolled, so that its own counting matters little."""
    size = layer.loops[-1].size
    if _loads_inputs_as_vectors(layer, core):
        size = size // core.unit.lanes if isinstance(size, int) else size
        most = 1 if tile.pixels > 2 else 2
    else:
        most = max(
            1,
            (144 if core.unit.has_scalar_factors else 64) // (tile.pixels * tile.vectors + tile.pixels + tile.vectors),
        )
    if not isinstance(size, int):
        return 1
    return size if size <= 3 else max(count for count in range(1, most + 1) if size % count == 0)


def _prefetch_bytes(packed: Array | None, core: Core, tile: Tile, block: int) -> int:
    """Returns how much of the next tile's weights to fetch at each step of the depth, so that a block gets them all."""
    if packed is None or packed.nbytes < _CACHED_BYTES // 2 or block < 2 or not core.unit.prefetches:
        return 0
    return min(_CACHE_LINE_BYTES, math.ceil(4 * tile.channels / block))


def _taps_inside(layer: Product, border: Border) -> list[int]:
    """Returns, for each place at which a window may start, a bit for each of its taps that this border allows."""
    taps = list(itertools.product(*(range(estimate(loop.size)) for loop in layer.loops[:-1])))
    table = []
    for place in _window_starts(border):
        reached = (place + (0 if border.loop is None else tap[border.loop] * border.dilation) for tap in taps)
        table.append(sum(1 << bit for bit, at in enumerate(reached) if 0 <= at < border.length))
    return table
