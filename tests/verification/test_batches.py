"""A sample gets the verdict in a batch that it would get alone."""

import numpy as np
import pytest

from boardrun.tensors.tolerances import DEFAULT, Leeway, Tolerance, errors, tolerance_for
from boardrun.verification.evidence import Totals, has_lost_signal, is_blank
from boardrun.verification.screening import screen
from support.planting import plant


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64", "int8", "bool"])
@pytest.mark.parametrize("tolerance", [DEFAULT, Tolerance(0, 0), Tolerance(3, None), Tolerance(None, 0.9)])
def test_screening_passes_only_what_would_pass_alone(dtype, tolerance):
    random = np.random.default_rng(0)
    sizes = 10.0 ** random.integers(-9, 3, (200, 1)) * 10.0 ** -random.integers(0, 4, (200, 6))
    expected = random.standard_normal((200, 6)) * sizes
    noise = random.standard_normal((200, 6)) * sizes.mean(1, keepdims=True) * 10.0 ** random.integers(-7, 1, (200, 1))
    actual = (expected + noise).astype(dtype)
    expected = expected.astype(dtype)
    actual[3] = expected[3]
    expected[0] = 0
    if "float" in dtype:
        expected[1] = actual[1] = actual[2, 0] = np.nan
    leeway = Leeway(is_quantized=dtype == "int8")

    screened = screen(actual[:, None], expected[:, None], [leeway], tolerance)
    assert any(screened) and not all(screened)
    for found, wanted, figures in zip(actual, expected, screened, strict=True):
        if figures:
            assert not errors(found, wanted, *tolerance_for(wanted, leeway, tolerance)).any()
            assert not has_lost_signal(found, wanted, leeway) and not is_blank(wanted)
            alone, together = Totals(""), Totals("")
            alone.add(found, wanted)
            together.add_agreeing(*figures)
            assert together.difference().largest_error == alone.difference().largest_error
            assert together.difference().snr_db == pytest.approx(alone.difference().snr_db)


@pytest.mark.long
def test_a_sample_that_the_reference_refuses_costs_only_itself(local_device, written):
    path = written("g (int64[1] i) => (float[1] y) <float[3] table = {1, 2, 3}> { y = Gather(table, i) }")
    indices = np.ones((40, 1), np.int64)
    indices[20] = 7
    found = local_device.load(path).verify(data=indices)
    assert (found.passed, found.samples, found.skipped) == (None, 39, 1)
    assert "On sample 20" in found.note


@pytest.mark.long
def test_one_wrong_sample_among_thousands_is_named_wherever_it_lies_in_a_batch(local_device, written, monkeypatch):
    plant(monkeypatch, "wrong")
    model = local_device.load(written("g (float[1, 8] x) => (float[1, 8] y) { [wrong] y = Relu(x) }"))
    for place in (0, 254, 255, 1400, 2999):
        samples = np.full((3000, 8), -1, np.float32)
        samples[place, 5] = 1
        found = model.verify(data=samples)
        assert (found.passed, found.samples, found.layer.name) == (False, 3000, "wrong")
        assert f"The fault shows on sample {place}." in found.note
