"""How far a right answer may be from the reference's, before any drift. docs/verifying.md explains it."""

from dataclasses import dataclass

import numpy as np

from boardrun.tensors.arrays import Array, integer_range, is_whole
from boardrun.tensors.compare import Tolerance, distances
from boardrun.verification.graph import Rounding
from boardrun_proto import dtypes

DEFAULT = Tolerance()


@dataclass(frozen=True)
class _Precision:
    relative: float  # of an element, and of the tensor's typical size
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
_SHARE_A_STEP_OFF = {Rounding.RARELY: 0.005, Rounding.OFTEN: 0.1}  # of a layer's outputs
_HYBRID_NOISE = 0.02  # of the mean size


def tolerance_for(expected: Array, rounding: Rounding, given: Tolerance = DEFAULT) -> tuple[float, float]:
    """The absolute and relative one. `rounding` is that of the layers which made the tensor."""
    dtype, rtol = expected.dtype.name, 0.0
    if dtype == "bool":
        return 0, 0
    if is_whole(dtype):
        atol = float(_STEPS.get(dtype, 0) if rounding else 0)
    else:
        precision = _FLOATS.get(dtype, _FLOAT8)
        rtol = precision.relative
        atol = max(rtol * typical_size(expected), precision.floor)
    return atol if given.atol is None else given.atol, rtol if given.rtol is None else given.rtol


def typical_size(array: Array) -> float:
    """The mean size, but a mask of -1e9 over most of the tensor must not raise it."""
    sizes = magnitudes(array)
    distinct = np.unique(sizes[sizes > 0])
    return min(float(sizes.mean()), 20 * float(distinct[distinct.size // 10])) if distinct.size else 0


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


def with_noise(array: Array, rounding: Rounding, random: np.random.Generator) -> Array:
    """What another right implementation of the layer that made the array might have given."""
    dtype = array.dtype.name
    if dtype in _STEPS and rounding in _SHARE_A_STEP_OFF and array.size:
        steps = random.integers(1, max(_STEPS[dtype] // 4, 1) + 1, array.shape) * random.choice([-1, 1], array.shape)
        # Few trials must cover each of a few logits. In a large tensor, the zeros of a ReLU are there for anyone.
        is_small = array.size < 64
        moves = random.random(array.shape) < _SHARE_A_STEP_OFF[rounding] * (3 if is_small else 1)
        moves &= is_small | (array > array.min())
        return np.asarray(np.clip(array.astype(np.int32) + steps * moves, *integer_range(dtype)), array.dtype)
    if dtype not in _FLOATS:
        return array
    normal = random.standard_normal(array.shape, np.float32)
    with np.errstate(all="ignore"):
        if rounding == Rounding.HYBRID:
            return np.asarray(array + (array != 0) * normal * _HYBRID_NOISE * magnitudes(array).mean(), array.dtype)
        # A short number, such as a size or a tie of 2.5, was computed exactly.
        is_exact = array == (array.real.astype(np.float16) if array.dtype.itemsize > 2 else 0)
        return np.asarray(
            np.where(is_exact, array, array * (1 + _FLOATS[dtype].noise * normal.astype(float))), array.dtype
        )
