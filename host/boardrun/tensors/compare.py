"""Compares outputs with the expected ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boardrun.tensors.arrays import Array, is_whole, type_of
from boardrun.tensors.text import format_value
from boardrun.util.plurals import counted
from boardrun_proto.errors import InputError
from boardrun_proto.signature import Signature

# iree-run-module's defaults. A complex type takes those of its parts; any other compares exactly.
_DEFAULT_ATOL = {
    "float16": 1e-3,
    "bfloat16": 1e-2,
    "float32": 1e-4,
    "float64": 1e-4,
    "complex64": 1e-4,
    "complex128": 1e-4,
}
_DEFAULT_RTOL = 1e-5
# Elements compared at a time, since each is widened to several 8-byte temporaries.
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Tolerance:
    """An element matches if |actual - expected| <= atol + rtol * |expected|. None is the dtype's default."""

    atol: float | None = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value < np.inf:
                raise InputError(f"{name}: expected a finite number, 0 or more, got {value}")

    def for_dtype(self, dtype: str) -> tuple[float, float]:
        if dtype == "bool":
            return 0, 0  # a tolerance of 1, meant for a quantized output, would accept any mask
        default_rtol = _DEFAULT_RTOL if dtype in _DEFAULT_ATOL else 0
        return (
            _DEFAULT_ATOL.get(dtype, 0) if self.atol is None else self.atol,
            default_rtol if self.rtol is None else self.rtol,
        )


@dataclass(frozen=True)
class Mismatch:
    """`output` is None if the number of outputs is wrong. The last two are None unless values differ."""

    output: int | None
    message: str
    differing: int | None = None
    worst_index: tuple[int, ...] | None = None


def describe_mismatch(mismatch: Mismatch, signature: Signature) -> str:
    index = mismatch.output
    output = "" if index is None else f'output {index} ("{signature.outputs[index].name}") of '
    return f"{output}{signature.name}: {mismatch.message}"


def compare_outputs(outputs: Sequence[Array], expected: Sequence[Array | None], tolerance: Tolerance) -> list[Mismatch]:
    """Returns no mismatch if all is well. An expected None matches anything."""
    if len(outputs) != len(expected):
        return [Mismatch(None, f"expected {counted(len(expected), 'output')}, got {len(outputs)}")]
    mismatches = (
        _compare(index, actual, wanted, tolerance)
        for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True))
        if wanted is not None
    )
    return [mismatch for mismatch in mismatches if mismatch]


def _compare(output: int, actual: Array, expected: Array, tolerance: Tolerance) -> Mismatch | None:
    type_ = type_of(actual)
    if type_ != type_of(expected):
        return Mismatch(output, f"expected {type_of(expected)}, got {type_}")
    atol, rtol = tolerance.for_dtype(type_.dtype)
    differing, worst_at, worst_error = 0, 0, 0
    for start in range(0, actual.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        errors = distances(actual.flat[part], expected.flat[part], atol, rtol)
        differing += int(np.count_nonzero(errors))
        if errors.max().item() > worst_error:
            worst_at, worst_error = start + int(errors.argmax()), errors.max().item()
    if not differing:
        return None
    index = tuple(int(position) for position in np.unravel_index(worst_at, actual.shape))
    margin = f" by more than {atol:g} + {rtol:g} * |expected|" if atol or rtol else ""
    message = (
        f"{differing} of {actual.size} elements differ{margin}; the worst is at {list(index)}: "
        f"expected {format_value(expected[index])}, got {format_value(actual[index])}"
    )
    return Mismatch(output, message, differing, index)


def distances(actual: Array, expected: Array, atol: float = 0, rtol: float = 0) -> Array:
    """Each element's distance from the expected one, or 0 where it is within the tolerance."""
    with np.errstate(all="ignore"):
        measure = _integer_errors if is_whole(actual.dtype.name) else _float_errors
        return measure(actual.reshape(-1), expected.reshape(-1), atol, rtol)


def _integer_errors(actual: Array, expected: Array, atol: float, rtol: float) -> Array:
    wide = np.uint64 if actual.dtype.name == "uint64" else np.int64
    actual, expected = actual.astype(wide), expected.astype(wide)
    # Exact for any two 64-bit integers, which neither int64 nor float64 would be.
    errors: Array = np.maximum(actual, expected).view(np.uint64) - np.minimum(actual, expected).view(np.uint64)
    errors[errors <= atol + rtol * np.abs(expected.astype(np.float64))] = 0
    return errors


def _float_errors(actual: Array, expected: Array, atol: float, rtol: float) -> Array:
    """An infinity or NaN matches only its like, and is infinitely far from the rest."""
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    errors: Array = np.abs(actual - expected)
    errors[np.isnan(errors)] = np.inf
    errors[np.isclose(actual, expected, rtol, atol, equal_nan=True)] = 0
    return errors
