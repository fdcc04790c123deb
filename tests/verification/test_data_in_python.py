"""`Model.verify` with a data set."""

from pathlib import Path

import numpy as np
import pytest

import boardrun
from support.planting import plant
from support.tflite_models import Writer, one_operator

SCORES = np.float32([[1, -5, 2], [-7, 3, 0], [0, 1, -4], [6, 1, 2]])
CLASSES = [1, 0, 2, 1]  # the largest magnitude is at 1, 0, 2 and 0


@pytest.fixture
def model(local_device, tmp_path):
    (tmp_path / "abs.tflite").write_bytes(one_operator("ABS", [("x", [-1, 3])], ("y", [-1, 3])))
    with local_device.load(tmp_path / "abs.tflite") as loaded:
        yield loaded


@pytest.mark.parametrize("form", ["array", "generator", "dicts", "one-hot", "file", "file and list"])
def test_data_may_come_in_any_form(model, tmp_path, form):
    np.savez(tmp_path / "labelled.npz", x=SCORES, label=CLASSES)
    np.savez(tmp_path / "plain.npz", x=SCORES)
    data, labels = {
        "array": (SCORES, np.array(CLASSES)),
        "generator": (((row[np.newaxis],) for row in SCORES), iter(CLASSES)),
        "dicts": ([{"x": row} for row in SCORES], CLASSES),
        "one-hot": (SCORES, np.eye(3)[CLASSES]),
        "file": (tmp_path / "labelled.npz", "label"),
        "file and list": (str(tmp_path / "plain.npz"), CLASSES),
    }[form]
    found = model.verify(data=data, labels=labels)
    assert (found.passed, found.samples) == (True, 4)
    assert (found.accuracy, found.reference_accuracy, found.agreement) == (0.75, 0.75, 1)
    assert "on 4 samples" in repr(found) and "75.00% on the device" in found._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"data": []}, "expected samples, got none"),
        ({"data": 3}, "expected a path, or an iterable"),
        ({"data": {"x": SCORES}}, "expected a path, or an iterable"),
        ({"data": [SCORES[0], SCORES[1, :2]]}, r"sample 1: .*expected float32\[\?, 3\]"),
        ({"data": SCORES.astype(float)}, "sample 0: .*cast=True"),
        ({"data": SCORES, "labels": CLASSES[:3]}, "each of the 4 samples, got 3"),
        ({"data": iter(SCORES), "labels": CLASSES[:3]}, "got only 3"),
        ({"data": iter(SCORES), "labels": [*CLASSES, 0]}, "each of the 4 samples, got 5"),
        ({"data": SCORES, "labels": [0, 1, 3, 0]}, "got 3 in sample 2"),
        ({"data": SCORES, "labels": list("abcd")}, "the number of a class"),
        ({"data": SCORES, "labels": "label"}, "data is no file"),
        ({"labels": CLASSES}, "data, which is missing"),
    ],
)
def test_bad_data_is_refused(model, arguments, words):
    with pytest.raises(boardrun.InputError, match=words):
        model.verify(**arguments)


def test_samples_are_cast_on_request(model):
    assert model.verify(data=SCORES.astype(float), cast=True).samples == 4


@pytest.mark.long
def test_each_sample_is_verified_on_the_module_that_would_run_it(local_device, tmp_path, monkeypatch):
    writer = Writer()
    x, y = writer.tensor("x", [-1, 3]), writer.tensor("y", [-1, 2])
    weights = writer.tensor("weights", [2, 3], data=[[1, 2, 3], [4, 5, 6]])
    writer.operator("FULLY_CONNECTED", [x, weights, -1], [y], "FullyConnected")
    (tmp_path / "dense.tflite").write_bytes(writer.end_graph([x], [y]).content())
    model = local_device.load(tmp_path / "dense.tflite")
    plant(monkeypatch, "y")  # so only the dynamic module, which has yet to be compiled, is wrong

    assert model.verify(data=[SCORES[:1], SCORES[1:2]]).passed
    found = model.verify(data=[SCORES[:1], SCORES], reproducer=tmp_path / "fault")
    assert found.passed is False and "sample 1" in found.note
    assert "--dynamic" in Path(found.reproducer, "reproduce.sh").read_text()
