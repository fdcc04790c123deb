"""Whether a difference is more than rounding can explain.

Small differences grow from layer to layer, by a factor that depends on the model and its input. So the reference runs
the layers again, with noise of the size of their rounding added to each, and shows how far that moves the outputs.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from boardrun.tensors.arrays import Array, is_whole
from boardrun.verification.graph import Part, Rounding
from boardrun.verification.reference import NoReferenceError, Reference
from boardrun.verification.tolerances import errors, tolerance_for, typical_size, with_noise

_TRIALS = 24  # at most: the first that goes far enough is the last
_MARGIN = 2
_HUGE = 300  # times a tensor's typical size


class _Size(NamedTuple):
    largest: float
    typical: float  # the root of the mean square
    broken: float  # 1 if it has another shape, or a NaN in another place

    @classmethod
    def of(cls, found: Array) -> "_Size":
        finite = found[np.isfinite(found)]
        typical = float(np.linalg.norm(finite) / np.sqrt(max(found.size, 1)))
        return cls(float(finite.max(initial=0)), typical, finite.size < found.size)

    def is_within(self, drift: "_Size") -> bool:
        return all(own <= _MARGIN * other for own, other in zip(self, drift, strict=True))


def wrong_outputs(
    reference: Reference, part: Part, inputs: Sequence[Array], actual: Sequence[Array], expected: Sequence[Array]
) -> list[int]:
    """The places of the outputs that are further off than the default tolerances and drift allow."""
    roundings = reference.graph.output_roundings(part)
    found = [errors(a, e, *tolerance_for(e, r)) for a, e, r in zip(actual, expected, roundings, strict=True)]
    sizes = list(map(_Size.of, found))
    drifts = {place: _Size(0, 0, 0) for place, size in enumerate(sizes) if any(size)}
    masks = {place: _masks(expected[place], found[place]) for place in drifts}
    for noisy in _trials(reference, part, inputs) if drifts else ():
        for place in list(drifts):
            moved = errors(noisy[place], expected[place]).reshape(-1)
            moved = np.where(masks[place], 0, moved) if moved.size == masks[place].size else moved
            drifts[place] = _Size(*map(max, drifts[place], _Size.of(moved)))
            if sizes[place].is_within(drifts[place]):
                del drifts[place]
        if not drifts:
            break
    return list(drifts)


def _masks(expected: Array, found: Array) -> Array:
    """The huge elements that agree. Their noise says nothing about the others."""
    if is_whole(expected.dtype.name) or found.size != expected.size:
        return np.zeros(0, bool)
    sizes = np.abs(expected.astype(np.complex128)).reshape(-1)
    return np.asarray((sizes > _HUGE * typical_size(expected)) & (found.reshape(-1) == 0))


def _trials(reference: Reference, part: Part, inputs: Sequence[Array]) -> Iterator[list[Array]]:
    graph, random = reference.graph, np.random.default_rng(0)
    steps = _steps(reference, part, inputs) if reference.is_quick and len(part.nodes) > 1 else [part]
    for _ in range(_TRIALS):
        values = {
            name: with_noise(array, Rounding.NONE, random) if name in graph.data else array
            for name, array in zip(part.inputs, inputs, strict=True)
        }
        with suppress(NoReferenceError):  # noise can make an index invalid
            for step in steps:
                outputs = reference.run(step, [values[name] for name in step.inputs])
                for name, array in zip(step.outputs, outputs, strict=True):
                    is_noisy = name in graph.data or step is part
                    values[name] = with_noise(array, reference.graph.rounding(step), random) if is_noisy else array
            yield [values[name] for name in part.outputs]


def _steps(reference: Reference, part: Part, inputs: Sequence[Array]) -> list[Part]:
    """One for each node, but with the nodes that only prepare its constants, or that make no tensor."""
    graph = reference.graph
    made = [name for index in part.nodes for name in graph.nodes[index].outputs]
    wanted = tuple(name for name in made if name in graph.varying or name in part.outputs)
    if not set(part.outputs) <= {*wanted, *part.inputs}:  # it returns a constant
        return [part]
    try:
        found = reference.run(Part(part.nodes, part.inputs, wanted), inputs)
    except NoReferenceError:
        return [part]
    tensors = {name for name, array in zip(wanted, found, strict=True) if array is not None}
    given, outputs = (tensors & graph.varying) | set(part.inputs), (graph.nodes[index].outputs for index in part.nodes)
    return [graph.part(own, given) for names in outputs if (own := [name for name in names if name in tensors])]
