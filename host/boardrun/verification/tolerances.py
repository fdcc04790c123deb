"""How far a right answer may be from the reference's, before any drift. docs/verifying.md has the measurements."""

from dataclasses import dataclass

import numpy as np

from boardrun.tensors.arrays import Array, is_whole
from boardrun.tensors.compare import Tolerance, distances
from boardrun_proto import dtypes

DEFAULT = Tolerance()


@dataclass(frozen=True)
class _Precision:
    relative: float  # of an element, and of the tensor's mean size
    floor: float  # exp, tanh and their like are approximated to an absolute error
    noise: float  # what one layer's rounding may add, relative to an element


_SINGLE, _DOUBLE = _Precision(1e-4, 5e-7, 2e-6), _Precision(1e-6, 1e-12, 1e-14)
_FLOATS = {
    "float32": _SINGLE,
    "complex64": _SINGLE,
    "float64": _DOUBLE,
    "complex128": _DOUBLE,
    "float16": _Precision(5e-3, 1e-4, 1e-3),
    "bfloat16": _Precision(4e-2, 1e-4, 8e-3),
}
_FLOAT8 = _Precision(0, 0, 0)
_STEPS = {"int4": 1, "uint4": 1, "int8": 1, "uint8": 1, "int16": 16, "uint16": 16}  # of a quantized tensor
_ROUNDED_SHARE = 0.25  # of a quantized layer's outputs may be a step off
_HYBRID_NOISE = 0.02  # LiteRT quantizes the input of a float layer with 8-bit weights, and IREE does not


def tolerance_for(expected: Array, rounds: bool, given: Tolerance = DEFAULT) -> tuple[float, float]:
    """The absolute and relative one. `rounds` says that quantized layers made the tensor."""
    dtype, rtol = expected.dtype.name, 0.0
    if dtype == "bool":
        return 0, 0
    if is_whole(dtype):
        atol = float(_STEPS.get(dtype, 0) * rounds)
    else:
        precision, sizes = _FLOATS.get(dtype, _FLOAT8), magnitudes(expected)
        rtol = precision.relative
        atol = max(rtol * float(sizes.mean()) if sizes.size else 0, precision.floor)
    return atol if given.atol is None else given.atol, rtol if given.rtol is None else given.rtol


def magnitudes(array: Array) -> Array:
    """Those of the finite elements."""
    sizes: Array = np.abs(array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)).reshape(-1)
    finite: Array = sizes[np.isfinite(sizes)]
    return finite


def errors(actual: Array, expected: Array, atol: float = 0, rtol: float = 0) -> Array:
    """As floats, with 0 for those within the tolerance. A wrong shape or dtype is one infinite error."""
    if actual.shape != expected.shape or not dtypes.same_storage(actual.dtype.name, expected.dtype.name):
        return np.array([np.inf])
    return distances(actual, expected.view(actual.dtype), atol, rtol).astype(np.float64)


def with_noise(array: Array, rounds: bool, random: np.random.Generator) -> Array:
    """What another right implementation of the layer that made the array might have given."""
    dtype = array.dtype.name
    if dtype in _STEPS and rounds and array.size:
        steps = random.integers(1, max(_STEPS[dtype] // 4, 1) + 1, array.shape) * random.choice([-1, 1], array.shape)
        lowest, highest = int(array.min()), int(array.max())
        # Values at a clamp, such as the zeros of a ReLU, are there in any implementation.
        moves = (random.random(array.shape) < _ROUNDED_SHARE) & ((array > lowest) | (array.size < 64))
        return np.asarray(np.clip(array + steps * moves, lowest, highest), array.dtype)
    if dtype not in _FLOATS:
        return array
    normal = random.standard_normal(array.shape, np.float32)
    with np.errstate(all="ignore"):
        if rounds:
            return np.asarray(array + (array != 0) * normal * _HYBRID_NOISE * magnitudes(array).mean(), array.dtype)
        # A short number, such as a size or a tie of 2.5, was computed exactly.
        is_exact = array == (array.real.astype(np.float16) if array.dtype.itemsize > 2 else 0)
        return np.asarray(
            np.where(is_exact, array, array * (1 + _FLOATS[dtype].noise * normal.astype(float))), array.dtype
        )
