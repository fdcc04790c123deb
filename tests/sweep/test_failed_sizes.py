"""A check of sizes that fails names its layer, and tells the sizes that the layer got."""

import numpy as np
import pytest

import boardrun
from support import require_core_emulators, tflite_models
from sweep.test_checks import onnx_file

LAYERS = """(float[A, 4] a, float[B, 4] b, uint8[C, D] c, uint8[2, 3] d, float[E, F] e, float[4, 2] w, float[G, 3] g,
    int64[2] size, float[1, 1, H, 5] image, float[1, 1, 3, 3] taps, float[K] k, float[3] three)
    => (float[?, 4] sum, uint8[?, ?] joined, float[?, 2] product, float[?, ?] shaped, float[1, 1, ?, ?] conv,
    float[?] kept) {
  sum = Add(a, b)
  joined = Concat<axis = 0>(c, d)
  product = MatMul(e, w)
  shaped = Reshape(g, size)
  conv = Conv<pads = [0, 1, 0, 1]>(image, taps)
  mask = Cast<to = 9>(k)
  chosen = Compress(k, mask)
  kept = Mul(chosen, three)
}"""
SHAPES = {"a": (3, 4), "b": (1, 4), "e": (5, 4), "w": (4, 2), "g": (2, 3), "image": (1, 1, 3, 5), "taps": (1, 1, 3, 3)}
GOOD = {name: np.ones(shape, np.float32) for name, shape in SHAPES.items()}
GOOD |= {"c": np.ones((1, 3), np.uint8), "d": np.ones((2, 3), np.uint8), "size": np.int64([-1, 2])}
GOOD |= {"k": np.float32([1, 0, 1, 1]), "three": np.float32([1, 2, 3])}
BAD = [
    ("b", np.ones((5, 4)), 'Add in "sum": expected sizes that are equal or 1, got float32[3, 4] and float32[5, 4]'),
    ("c", np.ones((1, 7)), 'Concat in "joined": expected inputs with sizes that fit, got uint8[1, 7] and uint8[2, 3]'),
    (
        "e",
        np.ones((5, 6)),
        'MatMul in "product": expected inputs with sizes that fit, got float32[5, 6] and float32[4, 2]',
    ),
    ("size", [-1, 4], 'Reshape in "shaped": expected an input that fits its new shape, got float32[2, 3] and [-1, 4]'),
    (
        "image",
        np.ones((1, 1, 2, 5)),
        'Conv in "conv": expected an image that is no smaller than its window, got float32[1, 1, 2, 5]',
    ),
    # This size comes from the input's values.
    ("k", [1, 0, 0, 1], 'Mul in "kept": expected sizes that are equal or 1, got float32[2] and float32[3]'),
]


@pytest.fixture(scope="module", params=["local", pytest.param("qemu:riscv32", marks=pytest.mark.long)])
def device(request, local_device):
    if request.param == "local":
        yield local_device
        return
    require_core_emulators()
    with boardrun.connect(request.param) as core:
        yield core


def failure_of(model, *inputs):
    with pytest.raises(boardrun.Error) as caught:
        model.run(*inputs)
    return str(caught.value).partition(" failed: ")[2]


def test_onnx(device, tmp_path):
    model = device.load(onnx_file(tmp_path, LAYERS), verify=False)
    for name, value, message in BAD:
        assert failure_of(model, GOOD | {name: np.asarray(value, GOOD[name].dtype)}) == message
    assert model.run(GOOD).outputs[-1].tolist() == [1, 2, 3]


def test_tflite(device, tmp_path):
    writer = tflite_models.Writer()
    a, b = writer.tensor("a", [-1, 4], "int8", 0.5), writer.tensor("b", [-1, 4], "int8", 0.25)
    total = writer.tensor("sum?", [-1, 4], "int8", 1.0)
    writer.operator("ADD", [a, b], [total], "Add")
    (path := tmp_path / "model.tflite").write_bytes(writer.end_graph([a, b], [total]).content())
    model = device.load(path, dynamic=True, verify=False)
    message = 'ADD in "sum?": expected sizes that are equal or 1, got int8[3, 4] and int8[5, 4]'
    assert failure_of(model, np.ones((3, 4), np.int8), np.ones((5, 4), np.int8)) == message


@pytest.mark.long
def test_a_saved_module_tells_them_too_and_a_later_failure_gets_no_stale_ones(local_device, tmp_path):
    text = """(float[A] a, float[B] b, int64[1] at) => (float[1] "y?") { sum = Add(a, b) "y?" = Gather(sum, at) }"""
    boardrun.compile(onnx_file(tmp_path, text), local_device, dynamic=True).save(tmp_path / "model.vmfb")
    model = local_device.load(tmp_path / "model.vmfb")
    two, three = np.ones(2, np.float32), np.ones(3, np.float32)
    assert list(model.functions) == ["main"]
    assert failure_of(model, two, three, np.int64([0])).endswith("got float32[2] and float32[3]")
    assert failure_of(model, two, two, np.int64([2])).startswith('Gather in "y?"')


@pytest.mark.long
def test_a_model_whose_inputs_have_fixed_sizes(local_device, tmp_path):
    text = """(float[2, 3] x, int64[2] size) => (float[A, B] y) { y = Reshape(x, size) }"""
    model = local_device.load(onnx_file(tmp_path, text), verify=False)
    assert failure_of(model, np.ones((2, 3), np.float32), np.int64([4, 2])).endswith("got float32[2, 3] and [4, 2]")
