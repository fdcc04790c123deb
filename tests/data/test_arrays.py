"""Arrays as data: their entries, their shapes, and their conversion."""

from pathlib import Path

import numpy as np
import pytest

from boardrun import InputError
from support.data_sets import open_set, read_input, read_set, taking
from support.tensors import assert_same

IMAGES = np.arange(5 * 4 * 6, dtype=np.uint8).reshape(5, 4, 6)
QUANTIZED = taking((1, 4), "int8", 0.5, -10)


@pytest.fixture
def keras():
    np.savez("set.npz", x_train=IMAGES[:3], y_train=[0, 1, 2], x_test=IMAGES[3:], y_test=[[4], [3]], names=["a"])


@pytest.mark.parametrize(
    ("path", "labels"), [("set.npz:x_test", "y_test"), ("set.npz", "y_test"), ("set.npz:x_test", "set.npz:y_test")]
)
def test_entries_of_a_keras_archive(keras, path, labels):
    inputs, classes = read_set(path, taking((None, 4, 6, 1)), labels, std=255)
    assert_same(inputs, np.float32(IMAGES[3:, ..., None] / 255))
    assert classes == [4, 3]


def test_an_ambiguous_archive_lists_its_entries(keras):
    with pytest.raises(InputError, match=r"'x_train', 'y_train', 'x_test', 'y_test'.*--data set.npz:NAME"):
        open_set("set.npz", taking((1, 4, 6), "uint8"))
    with pytest.raises(InputError, match=r"an entry named 'x_val', but .*'x_test'"):
        open_set("set.npz:x_val", taking((1, 4, 6), "uint8"))


@pytest.mark.parametrize("stored", [(4, 6), (4, 6, 1), (1, 4, 6), (24,)])
@pytest.mark.parametrize("declared", [(1, 1, 4, 6), ("n", 4, 6, 1), (1, 24)])
def test_samples_get_the_shape_of_the_input(stored, declared):
    np.save("x.npy", IMAGES.reshape(5, *stored))
    np.save("y.npy", np.eye(5)[::-1])
    np.save("one.npy", IMAGES[0].reshape(stored))
    inputs, classes = read_set("x.npy", taking(declared, "uint8"), "y.npy")
    assert_same(inputs, IMAGES.reshape(5, *declared[1:]))
    assert classes == [4, 3, 2, 1, 0]
    assert_same(read_input("@one.npy", taking(declared, "uint8")), inputs[:1])


def test_axes_are_never_swapped():
    np.save("x.npy", IMAGES)
    with pytest.raises(InputError, match="transpose it"):
        open_set("x.npy", taking((1, 6, 4), "uint8"))
    with pytest.raises(InputError, match="transpose it"):
        read_input("@x.npy", taking((1, 6, 5, 4), "uint8"))


def test_a_folder_with_a_file_for_each_sample():
    Path("set").mkdir()
    for number, image in zip((1, 2, 10, 11, 100), IMAGES, strict=True):
        np.save(f"set/{number}.npy", image)
    assert_same(read_set("set", taking((1, 4, 6), "uint8"))[0], IMAGES)


def test_floats_are_quantized_and_clipping_is_reported(caplog):
    values = np.float32([[0, 1.2, -3, 100]])
    np.save("x.npy", values)
    np.savetxt("x.csv", values)
    stored = np.int8([[-10, -8, -16, 127]])
    for name in ("x.npy", "x.csv"):
        assert_same(read_input(f"@{name}", QUANTIZED, cast=True), stored)
        assert_same(read_set(name, QUANTIZED, cast=True)[0], stored)
    assert caplog.text.count("1 of 4 values were clipped, since the quantized input holds only -59 to 68.5") == 4
    with pytest.raises(InputError, match="--cast quantizes"):
        read_input("@x.npy", QUANTIZED)
    with pytest.raises(InputError, match=r"x\.csv.*line 1.*--cast quantizes"):
        open_set("x.csv", QUANTIZED)


def test_integers_are_the_stored_values():
    np.save("x.npy", np.int64([[1, 2, 3, -128]]))
    Path("x.csv").write_text("1,2,3,-128")
    assert_same(read_input("@x.npy", QUANTIZED, cast=True), np.int8([[1, 2, 3, -128]]))
    assert_same(read_input("@x.csv", QUANTIZED), np.int8([[1, 2, 3, -128]]))
    np.save("x.npy", np.uint8([[1, 2, 3, 255]]))
    with pytest.raises(InputError, match="If these are pixels, give --std 255"):
        read_input("@x.npy", QUANTIZED, cast=True)


def test_nan_is_not_quantized():
    np.save("x.npy", np.float32([[0, 0, 0, 0], [0, 0, np.nan, 0]]))
    with pytest.raises(InputError, match=r"sample 1 of x.npy: .*nan at \[0, 2\]"):
        open_set("x.npy", QUANTIZED, cast=True)


def test_a_mean_for_each_channel_finds_its_axis():
    values = np.ones((2, 3, 4, 4), np.float32)
    np.save("x.npy", values)
    inputs, _ = read_set("x.npy", taking((1, 3, 4, 4)), mean=[1, 2, 3], std=2)
    assert inputs[1, :, 2, 3].tolist() == [0, -0.5, -1]
    with pytest.raises(InputError, match="one axis of 4"):
        open_set("x.npy", taking((1, 3, 4, 4)), mean=[1, 2, 3, 4])


@pytest.mark.parametrize("given", [{"std": 0}, {"mean": np.nan}, {"mean": "1"}, {"mean": [1, 2], "std": [1, 2, 3]}])
def test_bad_figures_are_refused(given):
    with pytest.raises(InputError, match="expected"):
        read_input("4xf32=1", taking((4,)), **given)
