"""Images as inputs, and folders of them as data sets."""

import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from boardrun import InputError
from support.data_sets import open_set, read_input, read_set, taking
from support.tensors import assert_same

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = PIXELS[..., 0]
BYTES = taking((1, 6, 8, 3), "uint8")
ONE_PIXEL_VALUE = taking((1, 2, 2, 1), "uint8")


@pytest.fixture(autouse=True)
def _photo(_in_own_folder_with_notes):
    Image.fromarray(PIXELS).save("x.png")


def save_grey(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), value).save(path)


def test_channels_go_where_the_model_has_them(caplog):
    assert_same(read_input("@x.png", BYTES), PIXELS[None])
    assert_same(read_input("@x.png", taking(("n", 3, "h", "w"), "uint8")), PIXELS.transpose(2, 0, 1)[None])
    assert "RGB, with channels last" in caplog.text and "RGB, with channels first" in caplog.text


@pytest.mark.parametrize("shape", [(1, 1, 6, 8), (1, 6, 8, 1), (1, 6, 8), (None, 6, 8), (6, 8), (None, 48)])
def test_colour_becomes_grey(shape):
    found = read_input("@x.png", taking(shape, "uint8"))
    assert found.shape == tuple(size or 1 for size in shape)
    np.testing.assert_allclose(found.reshape(6, 8), PIXELS @ [0.299, 0.587, 0.114], atol=0.51)


def test_every_kind_of_png(caplog):
    Image.fromarray(GREY).save("grey.PNG")
    Image.fromarray(GREY.astype(np.uint16) * 257).save("deep.png")
    palette = Image.frombytes("P", (8, 6), bytes(range(48)))
    palette.putpalette(PIXELS.tobytes())
    palette.save("palette.png")
    Image.fromarray(np.dstack([PIXELS, GREY])).save("alpha.png")
    for name in ("grey.PNG", "deep.png"):
        assert_same(read_input(f"@{name}", BYTES), np.dstack([GREY] * 3)[None])
    for name in ("palette.png", "alpha.png"):
        assert_same(read_input(f"@{name}", BYTES), PIXELS[None])
    assert "alpha.png: transparency was dropped" in caplog.text and "from 16 bits" in caplog.text
    assert_same(read_input("@alpha.png", taking((1, 6, 8, 4), "uint8")), np.dstack([PIXELS, GREY])[None])


def test_a_cmyk_jpeg():
    Image.new("CMYK", (8, 6), (0, 255, 255, 0)).save("red.JPEG")
    np.testing.assert_allclose(read_input("@red.JPEG", BYTES)[0, 3, 3], [255, 0, 0], atol=2)


def test_a_photo_is_turned_upright_and_then_resized(caplog):
    stored = np.zeros((32, 64), np.uint8)
    stored[:, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left side is the top
    Image.fromarray(stored).save("phone.jpg", exif=exif)
    found = read_input("@phone.jpg", taking((1, 8, 5, 1), "uint8"))[0, ..., 0]
    assert found.shape == (8, 5) and found[:3].min() > 250 and found[5:].max() < 5
    assert "turned upright" in caplog.text and "resized to 5x8" in caplog.text


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [
        (None, 255, PIXELS / 255),
        (127.5, 127.5, PIXELS / 127.5 - 1),
        (0, 1, PIXELS),
        ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
    ],
)
def test_mean_and_std(mean, std, expected):
    found = read_input("@x.png", taking((1, 3, 6, 8)), mean=mean, std=std)
    np.testing.assert_allclose(found[0].transpose(1, 2, 0), expected, atol=1e-6)


def test_a_quantized_input():
    shifted = (PIXELS.astype(int) - 128).astype(np.int8)[None]
    for scale, zero_point in [(1 / 255, -128), (1, -128), (1 / 127.5, -1)]:
        assert_same(read_input("@x.png", taking((1, 6, 8, 3), "int8", scale, zero_point)), shifted)
    found = read_input("@x.png", taking((1, 6, 8, 3), "int8", 0.02, 3), mean=100, std=150)
    assert_same(found, np.int8(np.rint((PIXELS - 100.0) / 3) + 3)[None])


@pytest.mark.parametrize(
    ("signature", "options", "message"),
    [
        (taking((1, 6, 8, 3)), {}, "how pixels are to be scaled.*--std 255"),
        (taking((1, 6, 8, 3)), {"cast": True}, "how pixels are to be scaled"),
        (taking((1, 6, 8, 3), "int8", 0.0186, -14), {}, "holds values from -2.12 to 2.62"),
        (taking((1, 6, 8, 3)), {"mean": 127.5, "std": 0.0078}, "on one scale"),
        (taking((1, 6, 8, 1)), {"mean": [1, 2, 3]}, "1 channels, got 3"),
        (taking((1, 3, 8, 3), "uint8"), {}, "first or last"),
        (taking((1, 8, 8, 8), "uint8"), {}, "1, 3 or 4 channels"),
        (taking((1, 144), "uint8"), {}, "no height and width"),
    ],
)
def test_nothing_is_guessed(signature, options, message):
    with pytest.raises(InputError, match=message):
        read_input("@x.png", signature, **options)


@pytest.mark.parametrize("kept", [0, 100])
def test_a_damaged_image_is_named(kept):
    save_grey("set/a/1.png", 0)
    Path("set/a/2.png").write_bytes(Path("x.png").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"set/a/2\.png"):
        open_set("set", BYTES)


def test_subfolders_are_classes(caplog):
    for name, value in {"dog/10.png": 4, "dog/2.PNG": 3, "cat/more/b.png": 2, "cat/a.png": 1}.items():
        save_grey(f"set/{name}", value)
    for name in (".DS_Store", "dog/Thumbs.db", "dog/._2.PNG", "__MACOSX/dog/2.png", ".ipynb_checkpoints/a.png"):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_text("litter")
    Path("set/cow").mkdir()
    inputs, classes = read_set("set", ONE_PIXEL_VALUE)
    assert (inputs[:, 0, 0, 0].tolist(), classes) == ([1, 2, 3, 4], [0, 0, 2, 2])
    assert "in the order 'cat', 'cow', 'dog'" in caplog.text and "WARNING" not in caplog.text
    Path("classes.txt").write_text("dog\nguinea pig\ncow\ncat\n")
    assert read_set("set", ONE_PIXEL_VALUE, "classes.txt")[1] == [3, 3, 0, 0]


@pytest.mark.parametrize(("prefix", "expected"), [("", [2, 10]), ("class", [1, 0])])
def test_classes_named_2_and_10(prefix, expected, caplog):
    save_grey(f"set/{prefix}2/a.png", 2)
    save_grey(f"set/{prefix}10/a.png", 10)
    inputs, classes = read_set("set", ONE_PIXEL_VALUE)
    assert (inputs[:, 0, 0, 0].tolist(), classes) == ([2, 10], expected)
    assert "10 before 2" in caplog.text


def test_splits_are_not_taken_for_classes():
    for name in ("train/cat", "train/dog", "test/cat", "test/dog"):
        save_grey(f"set/{name}/a.png", 0)
    with pytest.raises(InputError, match="set/test has only more folders"):
        open_set("set", ONE_PIXEL_VALUE)


@pytest.mark.parametrize(
    "text", ["5\n7\n", "file,label\n10.png,7\n2.png,5\n", "val/10.png 7\nval/2.png 5", "10,7\n2,5"]
)
def test_labels_for_a_flat_folder(text):
    save_grey("set/2.png", 2)
    save_grey("set/10.png", 10)
    Path("set/labels.txt").write_text(text)
    assert read_set("set", ONE_PIXEL_VALUE, "set/labels.txt")[1] == [5, 7]


def test_a_large_folder_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr("boardrun.tensors.datasets.data_set._MOST_BYTES_KEPT", 1 << 20)
    for number in range(100):
        save_grey(f"set/{number}.png", number)
    tracemalloc.start()
    try:
        samples = open_set("set", taking((1, 256, 256, 3), "uint8"))
        assert [sample.inputs[0].max() for sample in samples] == list(range(100))
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_turned_as_pillow_does_it_even_beside_an_odd_tag(orientation):
    plain = Image.Exif()
    plain[0x0112] = orientation
    Image.fromarray(PIXELS).save("plain.png", exif=plain)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 4, b"abc")
    odd = b"II*\0" + struct.pack("<IHHHII", 8, 2, 0x0112, 3, 1, orientation) + resolution_as_text + bytes(4)
    Image.fromarray(PIXELS).save("odd.png", exif=odd)
    with Image.open("plain.png") as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    assert_same(read_input("@odd.png", taking((1, "height", "width", 3), "uint8")), upright[np.newaxis])


def test_damaged_exif_data_is_passed_over(caplog):
    Image.fromarray(PIXELS).save("x.png", exif=b"not what it should be")
    assert_same(read_input("@x.png", BYTES), PIXELS[np.newaxis])
    assert "damaged EXIF" in caplog.text


@pytest.mark.parametrize("shape", [(1, 1, 48), (48, 1), (1, 48, 1), ("batch", 1, 48), (1, 1, 1, 48)])
def test_an_image_is_never_squeezed_into_a_line(shape):
    Image.fromarray(GREY).save("grey.png")
    assert_same(read_input("@grey.png", taking(shape, "uint8")).ravel(), GREY.ravel())


@pytest.mark.parametrize("text", ["crane\ndog\ncrane\ncat\n", "0 hen\n1 dog\n2 cow\n3 cat\n"])
def test_a_list_of_classes_must_be_as_long_as_the_model_has_them(text):
    save_grey("set/cat/1.png", 0)
    save_grey("set/dog/1.png", 0)
    Path("classes.txt").write_text(text)
    labels = open_set("set", ONE_PIXEL_VALUE, "classes.txt").labels
    assert labels.classes == [3, 1] and not labels.check_classes(4)
    with pytest.raises(InputError, match="a line for each of the model's 5 classes, got 4"):
        labels.check_classes(5)


def test_labels_tell_images_of_one_name_apart_by_their_folders():
    save_grey("set/a/1.png", 0)
    save_grey("set/b/1.png", 0)
    Path("labels.csv").write_text("file,label\nset\\b\\1.png,7\na/1.png,4\n")
    assert read_set("set", ONE_PIXEL_VALUE, "labels.csv")[1] == [4, 7]


def test_a_first_label_of_0_below_a_header_is_not_blamed_for_a_line_too_many():
    save_grey("set/1.png", 0)
    Path("labels.csv").write_text("label\n0\n1\n")
    with pytest.raises(InputError, match=r"got 2 in labels.csv$"):
        open_set("set", ONE_PIXEL_VALUE, "labels.csv")
