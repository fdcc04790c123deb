"""Describes a nest that sums or compares as a layer: a product, a window over each channel, or a fold of rows."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from boardrun.compiler.float_layers.bodies import UnsupportedError
from boardrun.compiler.float_layers.constants import array_of, elements_along, number_of
from boardrun.compiler.float_layers.domains import Domain
from boardrun.compiler.float_layers.factors import Factor, read_factor
from boardrun.compiler.float_layers.fusing import Fused, Fusion
from boardrun.compiler.float_layers.nests import Nest
from boardrun.compiler.float_layers.symbols import Symbols
from boardrun.compiler.float_layers.views import in_loops, view_of
from boardrun.kernels.floats.formulas import Access, Total
from boardrun.kernels.floats.layers import Border, Channelwise, Layer, Loop, Product, Rows
from boardrun.kernels.floats.plans.product import LONGEST_PADDED_AXIS, MOST_PADDED_TAPS
from boardrun.kernels.floats.sizes import Size, estimate, product
from boardrun.kernels.floats.walks import Step, Walk, in_step, joined, stride_of
from boardrun.rewriting.operations import maker_of
from boardrun.tensors.arrays import Array

_FEWEST_PADDED_CHANNELS = 8  # with fewer, testing each tap costs more than a padded copy
_FEWEST_SHARING_PIXELS = 4  # with fewer, it does not pay to transpose weights in each call
_FEWEST_CHANNELS = 4  # with fewer, a vector does better along the depth


@dataclass(frozen=True)
class Describer:
    nest: Nest
    symbols: Symbols
    waiting: Mapping[Any, int]  # as for Fusion
    constants: Set[Any]

    def describe(self) -> tuple[Layer, Fused]:
        """Raises UnsupportedError for a nest that stays with IREE. It may leave operations that nothing uses."""
        fold = self.nest.fold()
        if fold is None:
            raise UnsupportedError
        operation, term = fold
        factors = [read_factor(self.nest, number, self.symbols) for number in self._factors_of(term)]
        if len(factors) == 2 and operation == "add":
            return self._weighted(*factors)
        if len(factors) == 1 and (channel := self._own_channel(factors)) is not None:
            return self._channelwise(operation, factors[0], None, channel)
        return self._rows()

    def _factors_of(self, term: Any) -> list[int]:
        """Returns the number of the input that the term is, or those of the two that it is the product of."""
        maker = maker_of(term)
        scalars = maker.operands if maker is not None and maker.name == "arith.mulf" else [term]
        numbers = [self.nest.operand_of(scalar) for scalar in scalars]
        inputs = [number for number in numbers if number is not None and number < len(self.nest.inputs)]
        return inputs if len(set(inputs)) == len(scalars) else []

    def _weighted(self, image: Factor, weights: Factor) -> tuple[Layer, Fused]:
        if weights.has_windows or (image.is_constant and not image.has_windows):
            image, weights = weights, image
        if weights.has_windows or number_of(weights.view.stored) is not None:
            raise UnsupportedError
        kept = self.nest.kept_loops
        own = [loop for loop in kept if weights.view.moves_along(loop) and not image.view.moves_along(loop)]
        if not own and (channel := self._own_channel([image, weights])) is not None:
            return self._channelwise("add", image, weights, channel)
        channel = own[-1] if own else None
        if self._suits_rows(image, weights, channel):
            return self._rows()
        return self._product(image, weights, channel)

    def _own_channel(self, factors: Sequence[Factor]) -> int | None:
        """Returns a loop along which each channel has inputs of its own, if a vector should run along it."""
        image = factors[0]
        plain = [index.loop for index in image.indices if index.loop in self.nest.kept_loops]
        loops = [
            loop
            for loop in self.nest.kept_loops
            if loop in plain
            and isinstance(self.nest.sizes[loop], int)
            and all(factor.view.moves_along(loop) for factor in factors)
        ]
        side_by_side = [loop for loop in loops if stride_of(image.view.walks[loop]) == 1]
        if side_by_side:
            return side_by_side[0]
        return loops[0 if len(loops) == 1 else 1] if loops and image.has_windows else None

    def _suits_rows(self, image: Factor, weights: Factor, channel: int | None) -> bool:
        folded = self.nest.folded_loops
        if image.has_windows or any(stride_of(each.view.along(folded)) != 1 for each in (image, weights)):
            return False
        if channel is None or estimate(self.nest.sizes[channel]) < _FEWEST_CHANNELS:
            return True
        sharing = product(self.nest.sizes[loop] for loop in self.nest.kept_loops if not weights.view.moves_along(loop))
        return not weights.is_constant and estimate(sharing) < _FEWEST_SHARING_PIXELS

    def _rows(self) -> tuple[Layer, Fused]:
        folded = self.nest.folded_loops
        if not folded:
            raise UnsupportedError
        domain, places = Domain.of_loops(self.nest, self.nest.kept_loops, folded)
        fused = Fusion(domain, self.waiting, self.symbols, may_fold=True).start_with(self.nest, places)
        return Rows(domain.pixels, domain.channels, fused.formula, fused.output), fused

    def _product(self, image: Factor, weights: Factor, channel: int | None) -> tuple[Layer, Fused]:
        others = [loop for loop in self.nest.kept_loops if loop != channel]
        groups = [loop for loop in others if weights.view.moves_along(loop)]
        pixel_loops = [*groups, *(loop for loop in others if loop not in groups)]
        image = self._with_padding_of_product(image)
        order = self._summing_order(image)
        if not weights.is_constant:
            weights = self._with_even_steps(weights, groups, order, channel)
        parts, fused = self._common_parts(image, weights, pixel_loops, channel, len(groups))
        if isinstance(parts["weights"], Access) and stride_of(_through_weights(parts["loops"])) is None:
            raise UnsupportedError
        if not weights.is_constant:
            return Product(**parts), fused
        channels = weights.view.along([] if channel is None else [channel])
        as_matrix = replace(weights.view, walks=(channels, _through_weights(parts["loops"])))
        return Product(**parts, weights_name=as_matrix), fused

    def _with_padding_of_product(self, image: Factor) -> Factor:
        """Returns the image without its padding, if the kernel should take that over."""
        unpadded = image.without_padding(0.0)
        if unpadded is None:
            return image
        windows = unpadded.padded_loops
        deep = [loop for loop in self.nest.folded_loops if loop not in windows]
        if not deep:
            return image
        run = max(deep, key=lambda loop: estimate(self.nest.sizes[loop]))
        channels = self.nest.sizes[run]
        taps = product(self.nest.sizes[loop] for loop in self.nest.folded_loops if loop != run)
        if not (isinstance(channels, int) and isinstance(taps, int)):
            return image
        longest = max((edge.length for edge in unpadded.edges), default=0)
        if channels < _FEWEST_PADDED_CHANNELS or taps > MOST_PADDED_TAPS or longest > LONGEST_PADDED_AXIS:
            return image
        return unpadded.with_last(run)

    def _with_even_steps(self, weights: Factor, groups: list[int], order: list[int], channel: int | None) -> Factor:
        """Returns computed weights with their channels side by side, and one stride for the whole depth."""
        channels = [] if channel is None else [channel]
        is_even = stride_of(weights.view.along(order)) is not None
        if is_even and stride_of(weights.view.along(channels)) in (0, 1):
            return weights
        if weights.view.stored in self.constants and maker_of(weights.view.stored).name == "util.global.load":
            raise UnsupportedError  # a parameter, which the module would hold twice
        return weights.in_order([*groups, *order, *channels])

    def _channelwise(self, operation: str, image: Factor, weights: Factor | None, channel: int) -> tuple[Layer, Fused]:
        start = number_of(view_of(self.nest.operation.operands[self.nest.start], self.symbols).stored)
        image = image.without_padding(0.0 if operation == "add" else start) or image
        if channel in image.padded_loops:
            raise UnsupportedError
        image = image.with_last(channel)
        pixel_loops = [loop for loop in self.nest.kept_loops if loop != channel]
        if weights and (not weights.is_constant or any(map(weights.view.moves_along, pixel_loops))):
            weights = replace(weights.with_last(channel), may_pack=False)
        parts, fused = self._common_parts(image, weights, pixel_loops, channel, 0)
        return Channelwise(**parts, operation=operation), fused

    def _summing_order(self, image: Factor) -> list[int]:
        """Returns the folded loops, with the one that moves least through the input innermost."""

        walks = image.view.walks
        return sorted(self.nest.folded_loops, key=lambda loop: _reach(walks[loop][-1].stride), reverse=True)

    def _common_parts(
        self, image: Factor, weights: Factor | None, pixel_loops: list[int], channel: int | None, groups: int
    ) -> tuple[dict[str, Any], Fused]:
        """Returns the fields that both kinds of Summing have. The first `groups` loops have their own weights."""
        nest = self.nest
        channels = [] if channel is None else [channel]
        domain, places = Domain.of_loops(nest, pixel_loops, channels)
        loops, loop_numbers = self._loops(image, weights)
        start = view_of(nest.operation.operands[nest.start], self.symbols)
        fused = Fusion(domain, self.waiting, self.symbols, may_fold=False).start_with(nest, places, Total())
        described: Access | Array | None = None
        if weights and weights.is_constant:
            described = _weight_array(weights, pixel_loops[:groups], loops, channels)
        elif weights:
            described = domain.access(weights.view, places)
        borders = [
            Border(
                pixels=joined(Step(nest.sizes[loop], edge.place.factors.get(loop, 0)) for loop in pixel_loops),
                loop=loop_numbers.get(edge.tap),
                dilation=1 if edge.tap is None else edge.place.factors[edge.tap],
                start=edge.place.offset - edge.before,
                length=edge.length,
            )
            for edge in image.edges
        ]
        parts = {
            "pixels": domain.pixels,
            "channels": domain.channels,
            "result": fused.formula,
            "output": fused.output,
            "input": domain.access(image.view, places),
            "weights": described,
            "loops": tuple(loops),
            "borders": tuple(borders),
            "start": domain.element(in_loops(start, nest.result_indices, nest.sizes), places),
        }
        return parts, fused

    def _loops(self, image: Factor, weights: Factor | None) -> tuple[list[Loop], dict[int | None, int]]:
        """Returns the kernel's loops over the depth, and the place among them of each of the nest's padded loops."""
        pieces: list[tuple[int, Loop]] = []
        for number in self._summing_order(image):
            walk = image.view.walks[number]
            pairs = in_step(walk, weights.view.walks[number] if weights else (Step(self.nest.sizes[number], 0),))
            if pairs is None or (image.edges and len(pairs) > 1):
                raise UnsupportedError
            pieces += [(number, Loop(step.size, step.stride, other.stride)) for step, other in pairs]
        is_packed = weights is None or weights.is_constant
        if is_packed:
            pieces.sort(key=lambda piece: _reach(piece[1].input_stride), reverse=True)
        loops = [loop for _, loop in pieces]
        numbers: dict[int | None, int] = {number: place for place, (number, _) in enumerate(pieces)}
        return loops or [Loop(1, 0, 0)], numbers


def _reach(stride: Size) -> float:
    """A loop that stands still, as one does over a padded axis of one place, counts as the outermost."""
    return estimate(stride) or math.inf


def _through_weights(loops: Sequence[Loop]) -> Walk:
    return joined(Step(loop.size, loop.weight_stride) for loop in loops)


def _weight_array(weights: Factor, groups: list[int], loops: Sequence[Loop], channels: list[int]) -> Array:
    view = weights.view
    assert array_of(view.stored) is not None
    group_steps = view.along(groups)
    channel_steps = view.along(channels)
    depth_steps = [Step(loop.size, loop.weight_stride) for loop in loops]
    elements = elements_along(view, [*group_steps, *depth_steps, *channel_steps])
    count = estimate(product(step.size for step in group_steps))
    return elements.reshape(count, *(estimate(loop.size) for loop in loops), -1)
