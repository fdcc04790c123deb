"""Comparing outputs with the expected ones."""

import ml_dtypes
import numpy as np
import pytest

from boardrun import InputError
from boardrun.tensors.compare import compare_outputs
from boardrun.tensors.tolerances import Tolerance
from boardrun_proto.signature import Argument, Quantization

INF, NAN = np.inf, np.nan
OUTPUTS = [Argument("y")] * 4


def compare(actual, expected, dtype, declared=OUTPUTS[:1], **tolerance):
    return compare_outputs([np.array(actual, dtype)], [np.array(expected, dtype)], Tolerance(**tolerance), declared)


@pytest.mark.parametrize(
    ("dtype", "share"),
    [(np.float16, 5e-3), (ml_dtypes.bfloat16, 4e-2), (np.float32, 1e-4), (np.float64, 1e-6), (np.complex64, 1e-4)],
)
@pytest.mark.parametrize("size", [1, 1000])
def test_the_absolute_tolerance_follows_the_mean_size(dtype, share, size):
    assert not compare([0.9 * share * size, 2 * size], [0, 2 * size], dtype)
    assert compare([1.1 * share * size, 2 * size], [0, 2 * size], dtype)


@pytest.mark.parametrize("size", [1e-5, 1e-9, 1e-30])
def test_zeros_do_not_match_small_values(size):
    assert compare([0, 0], [size, -size], np.float32)
    assert not compare([1.001 * size, -size], [size, -size], np.float32)
    assert not compare([0, 0], [size, -size], np.float32, atol=1e-4)


def test_rounding_matches_zeros_and_zeros_match_subnormals():
    assert not compare([1e-8], [0], np.float32)
    assert compare([1e-6], [0], np.float32)
    assert not compare([0], [1e-40], np.float32)


def test_a_quantized_output_may_be_one_step_off():
    quantized = [Argument("y", quantization=Quantization(0.5, 0))]
    assert not compare([4], [3], np.int8, quantized)
    assert compare([5], [3], np.int8, quantized)
    assert compare([4], [3], np.int8, quantized, atol=0)


def test_relative_tolerance_scales_with_the_expected_value():
    assert not compare(1e6 + 90, 1e6, np.float32, atol=0)
    assert compare(1e6 + 110, 1e6, np.float32, atol=0)
    assert not compare(1, 2, np.float32, rtol=0.5)
    assert compare(2, 1, np.float32, rtol=0.5)


def test_a_mismatch_says_how_many_the_worst_and_where():
    expected = np.zeros((3, 200_000), np.float32)
    expected[0, 0] = 1e7
    actual = expected.copy()
    actual[0, 0] += 50  # the largest error, but within the tolerance
    actual[0, 5], actual[1, 150_000], actual[2, 199_999] = 1, -2.5, 2
    (mismatch,) = compare(actual, expected, np.float32, atol=1e-4, rtol=1e-5)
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
    assert [
        (each.output, each.message) for each in compare_outputs([one] * 3 + [one[:0]], expected, Tolerance(), OUTPUTS)
    ] == [
        (0, "expected float32[1, 2], got float32[2]"),
        (1, "expected float64[2], got float32[2]"),
    ]
    assert compare_outputs([one, one], [one], Tolerance(), OUTPUTS)[0].message == "expected 1 output, got 2"


@pytest.mark.parametrize("value", [-1, NAN, INF])
def test_a_meaningless_tolerance_is_refused(value):
    with pytest.raises(InputError, match="atol"):
        Tolerance(atol=value)
