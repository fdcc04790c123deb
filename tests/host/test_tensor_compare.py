"""Comparing outputs with the expected ones."""

import ml_dtypes
import numpy as np
import pytest

from boardrun import InputError
from boardrun.tensors.compare import Tolerance, compare_outputs

INF, NAN = np.inf, np.nan


def compare(actual, expected, dtype, **tolerance):
    return compare_outputs([np.array(actual, dtype)], [np.array(expected, dtype)], Tolerance(**tolerance))


@pytest.mark.parametrize(
    ("dtype", "atol"),
    [
        (np.float16, 1e-3),
        (ml_dtypes.bfloat16, 1e-2),
        (np.float32, 1e-4),
        (np.float64, 1e-4),
        (np.complex64, 1e-4),
    ],
)
def test_default_absolute_tolerance(dtype, atol):
    assert not compare(atol * 0.9, 0, dtype)
    assert compare(atol * 1.1, 0, dtype)


def test_relative_tolerance_scales_with_the_expected_value():
    assert not compare(1e6 + 9, 1e6, np.float32)
    assert compare(1e6 + 11, 1e6, np.float32)
    assert not compare(1, 2, np.float32, rtol=0.5)
    assert compare(2, 1, np.float32, rtol=0.5)


def test_a_mismatch_says_how_many_the_worst_and_where():
    expected = np.zeros((3, 200_000), np.float32)
    expected[0, 0] = 1e7
    actual = expected.copy()
    actual[0, 0] += 50  # the largest error, but within the tolerance
    actual[0, 5], actual[1, 150_000], actual[2, 199_999] = 1, -2.5, 2
    (mismatch,) = compare(actual, expected, np.float32)
    assert (mismatch.output, mismatch.differing, mismatch.worst_index) == (0, 3, (1, 150_000))
    assert mismatch.message == (
        "3 of 600000 elements differ by more than 0.0001 + 1e-05 * |expected|; "
        "the worst is at [1, 150000]: expected 0, got -2.5"
    )


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.complex128])
def test_infinities_and_nan_match_only_their_like(dtype):
    values = [1, INF, -INF, NAN]
    for actual in values:
        for expected in values:
            assert bool(compare([actual], [expected], dtype, rtol=1)) == (actual is not expected)
    assert compare([100, NAN], [1, 1], dtype)[0].worst_index == (1,)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int8, ml_dtypes.int4, ml_dtypes.uint4])
def test_integers_compare_exactly_unless_a_tolerance_is_given(dtype):
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    assert not compare([low, high], [low, high], dtype)
    assert compare([high - 1], [high], dtype)
    assert not compare([high - 1], [high], dtype, atol=1)
    assert compare([high - 2], [high], dtype, atol=1)
    assert compare([low + 2, low], [low, high], dtype, atol=1)[0].worst_index == (1,)


def test_booleans_ignore_the_tolerance():
    assert compare([True], [False], bool, atol=1)


def test_shape_dtype_and_count_must_agree():
    one = np.ones(2, np.float32)
    expected = [np.ones((1, 2), np.float32), np.ones(2), None, one[:0]]
    assert [(each.output, each.message) for each in compare_outputs([one] * 3 + [one[:0]], expected, Tolerance())] == [
        (0, "expected float32[1, 2], got float32[2]"),
        (1, "expected float64[2], got float32[2]"),
    ]
    assert compare_outputs([one, one], [one], Tolerance())[0].message == "expected 1 output, got 2"


@pytest.mark.parametrize("value", [-1, NAN, INF])
def test_a_meaningless_tolerance_is_refused(value):
    with pytest.raises(InputError, match="atol"):
        Tolerance(atol=value)
