"""An index out of range, an image smaller than a window and a divisor of 0 fail the call, which names the layer."""

import numpy as np
import onnx
import onnx.parser
import pytest

import boardrun
from boardrun.compiler.build import compile_model
from support import tflite_models

TABLE = np.arange(10, dtype=np.float32).reshape(5, 2)
UPDATE = np.float32([[20, 21]])


def onnx_file(folder, text):
    """Each layer is named after its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 24]> main {text}')
    for each in model.graph.initializer:  # as exporters store them
        each.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(each), each.name))
    onnx.save(model, path := folder / "model.onnx")
    return path


def check_each(model, good, bad):
    """The call passes with the good inputs, as its framework does, and fails with any one of them replaced."""
    assert model.verify(good)
    for name, value, message in bad:
        with pytest.raises((boardrun.InputError, boardrun.ModelError), match=message):
            model.run(good | {name: np.asarray(value, good[name].dtype)})
    model.run(good)


def test_onnx_indices_and_divisors(local_device, tmp_path):
    text = """(float[N, 2] x, float[1, 2] u, int64[1] a, int32[1, 2] b, int64[1, 2] c, int64[1, 1] d, int64[1, 2] e,
        int32[3] n, int32[3] p, int32[3] q, uint8[3] r, uint8[3] r2) => (float[1, 2] rows, float[1, 2] elements,
        float[1] points, float[N, 2] put, float[N, 2] spread, int32[3] quotient, int32[3] rest, uint8[3] small) {
      rows = Gather(x, a)
      elements = GatherElements(x, b)
      points = GatherND(x, c)
      put = ScatterND(x, d, u)
      spread = ScatterElements(x, e, u)
      quotient = Div(n, p)
      rest = Mod(n, q)
      small = Div(r, r2)
    }"""
    good = {"x": TABLE, "u": UPDATE, "a": np.int64([-5]), "b": np.int32([[4, -1]]), "c": np.int64([[4, 1]])}
    good |= {"d": np.int64([[-1]]), "e": np.int64([[-5, 4]]), "n": np.int32([7, -7, 9]), "p": np.int32([2, 2, -1])}
    good |= {"q": np.int32([2, 2, -4]), "r": np.uint8([200, 3, 0]), "r2": np.uint8([3, 200, 1])}
    bad = [
        ("a", [5], 'Gather in "rows": expected indices within an axis'),
        ("a", [-6], 'Gather in "rows"'),
        ("b", [[0, 5]], 'GatherElements in "elements"'),
        ("c", [[0, 2]], 'GatherND in "points"'),  # in the flattened tensor, this would be an element
        ("c", [[1, -3]], 'GatherND in "points"'),
        ("d", [[5]], 'ScatterND in "put"'),
        ("e", [[0, -6]], 'ScatterElements in "spread"'),
        ("p", [1, 1, 0], 'Div in "quotient": .* division by zero'),
        ("q", [0, 1, 1], 'Mod in "rest"'),
        ("r2", [1, 0, 1], 'Div in "small"'),
    ]
    check_each(local_device.load(onnx_file(tmp_path, text), verify=False), good, bad)


@pytest.mark.long
def test_onnx_layers_that_take_positions(local_device, tmp_path):
    text = """(float[1, 5, 2] x, float[1, 1, 2] u, int64[1] start, int64[1] length, int64[1] label, int64[1, 1, 2] at,
        int64[1, 2] point) => (float[1, 5, 2] cache, float[1, 5, 2] back, float loss, float[1, 1, 4] wide,
        float[1, 5, 2] put) {
      cache = TensorScatter(x, u, start)
      back = ReverseSequence<batch_axis = 0, time_axis = 1>(x, length)
      scores = Flatten(x)
      loss = NegativeLogLikelihoodLoss<ignore_index = -100>(scores, label)
      wide = MaxUnpool<kernel_shape = [2], strides = [2]>(u, at)
      row = Flatten(u)
      put = ScatterND(x, point, row)
    }"""
    good = {"x": TABLE[None], "u": UPDATE[None], "start": np.int64([4]), "length": np.int64([5])}
    good |= {"label": np.int64([9]), "at": np.int64([[[0, 3]]]), "point": np.int64([[0, 4]])}
    bad = [
        ("start", [5], 'TensorScatter in "cache"'),
        ("length", [6], 'ReverseSequence in "back"'),
        ("label", [10], 'NegativeLogLikelihoodLoss in "loss"'),
        ("at", [[[0, 4]]], 'MaxUnpool in "wide"'),
        ("point", [[1, -6]], 'ScatterND in "put"'),
    ]
    model = local_device.load(onnx_file(tmp_path, text), verify=False)
    check_each(model, good, bad)
    model.run(good | {"label": np.int64([-100])})


@pytest.mark.long
def test_onnx_indices_from_constants_sizes_and_counters(local_device, tmp_path):
    text = """(float[A] a, float[3] b, float[N] n, float[3] c, int64 turns, float[M] m, float start)
        => (float fixed, float sized, float total, int64 share)
        <int64 two = {2}, int64 zero = {0}, bool yes = {1}> {
      fixed = Gather(a, two)
      shape = Shape(n)
      size = Gather(shape, zero)
      sized = Gather(b, size)
      total = Loop<body = step (int64 turn, bool goes, float before) => (bool goes_on, float after) {
        term = Gather(c, turn)
        after = Add(before, term)
        goes_on = Identity(goes)
      }>(turns, yes, start)
      other = Shape(m)
      count = Gather(other, zero)
      share = Div(two, count)
    }"""
    three = np.float32([1, 2, 3])
    good = {"a": three, "b": three, "n": three[:2], "c": three, "turns": np.array(3), "m": three[:1]}
    good["start"] = np.array(0, np.float32)
    bad = [("a", [1, 2], 'in "fixed"'), ("n", three, 'in "sized"'), ("turns", 4, 'in "total"'), ("m", [], 'in "share"')]
    check_each(local_device.load(onnx_file(tmp_path, text), verify=False), good, bad)


def test_a_divisor_that_is_never_used_may_be_zero(local_device, tmp_path):
    model = local_device.load(onnx_file(tmp_path, "(int32[N] n, int32 by) => (int32[N] y) { y = Div(n, by) }"))
    assert model.run(np.int32([]), np.int32(0)).outputs[0].size == 0
    with pytest.raises(boardrun.InputError, match="by zero"):
        model.run(np.int32([1]), np.int32(0))


def test_onnx_windows(local_device, tmp_path):
    text = """(float[1, 1, A, 5] a, float[1, 1, B, 5] b, float[1, 1, C, 5] c, float[1, 1, 3, 3] w)
        => (float[1, 1, D, E] conv, float[1, 1, F, G] largest, float[1, 1, H, I] mean) {
      conv = Conv<strides = [2, 2]>(a, w)
      largest = MaxPool<kernel_shape = [3, 3]>(b)
      mean = AveragePool<kernel_shape = [4, 3], pads = [1, 0, 0, 0]>(c)
    }"""
    image = np.arange(15, dtype=np.float32).reshape(1, 1, 3, 5)
    good = {"a": image, "b": image, "c": image, "w": image[..., :3]}
    layers = {"a": 'Conv in "conv"', "b": 'MaxPool in "largest"', "c": 'AveragePool in "mean"'}
    bad = [(name, image[:, :, :rows], f"{layers[name]}: .* its window") for name in layers for rows in (1, 2)]
    check_each(local_device.load(onnx_file(tmp_path, text), verify=False), good, bad)


@pytest.mark.long
@pytest.mark.parametrize("layer", ["Conv(x, w)", "MaxPool<kernel_shape = [3, 3]>(x)"])
def test_an_image_of_a_fixed_size_that_is_too_small_never_runs(local_device, tmp_path, layer):
    path = onnx_file(tmp_path, f"(float[1, 1, 2, 4] x, float[1, 1, 3, 3] w) => (float[1, 1, A, B] y) {{ y = {layer} }}")
    with pytest.raises(boardrun.ModelError, match='in "y"'):
        local_device.load(path, verify=False).run(np.ones((1, 1, 2, 4), np.float32), np.ones((1, 1, 3, 3), np.float32))


def test_tflite(local_device, tmp_path):
    writer = tflite_models.Writer()
    good = {"x": TABLE, "a": np.int32([4]), "b": np.int32([[4, 1]])}
    good |= {"n": np.int32([7, -7]), "p": np.int32([2, 2]), "q": np.int32([2, 2])}
    given = {name: writer.tensor(name, array.shape, array.dtype.name) for name, array in good.items()}
    good["image"] = np.ones((1, 3, 4, 1), np.float32)
    given["image"] = writer.tensor("image", [1, -1, 4, 1])
    writer.stored(given["image"]).shape[1] = 3
    outputs = []

    def layer(operator, inputs, name, shape, dtype="float32", *options, **fields):
        outputs.append(writer.tensor(name, shape, dtype))
        writer.operator(operator, [given.get(each, each) for each in inputs], outputs[-1:], *options, **fields)

    layer("GATHER", ["x", "a"], "rows", [1, 2], "float32", "Gather")
    layer("GATHER_ND", ["x", "b"], "points", [1])
    layer("DIV", ["n", "p"], "quotient", [2], "int32", "Div")
    layer("FLOOR_MOD", ["n", "q"], "rest", [2], "int32")
    weights = [writer.tensor("w", [1, 3, 3, 1], data=np.ones(9)), writer.tensor("bias", [1], data=[0])]
    layer("CONV_2D", ["image", *weights], "conv", [1, -1, 2, 1], "float32", "Conv2D", padding=1, strideW=1, strideH=1)
    (path := tmp_path / "model.tflite").write_bytes(writer.end_graph(list(given.values()), outputs).content())
    bad = [
        ("a", [5], 'GATHER in "rows": expected indices within an axis of size 5'),
        ("a", [-1], 'GATHER in "rows"'),
        ("b", [[0, 2]], 'GATHER_ND in "points"'),
        ("p", [1, 0], 'DIV in "quotient": .* division by zero'),
        ("q", [0, 1], 'FLOOR_MOD in "rest"'),
        ("image", np.ones((1, 1, 4, 1)), 'CONV_2D in "conv": .* its window'),
    ]
    check_each(local_device.load(path, verify=False), good, bad)


def test_what_shapes_and_constants_prove_is_not_checked(local_device, tmp_path):
    text = """(float[300, 2] x, uint8[4] byte, int64[4] any, int32[4] n) => (float[3, 2] a, float[4, 2] b,
        float[4, 2] c, int32[4] d)
        <int64[3] fixed = {-300, 0, 299}, int64 low = {0}, int64 high = {299}, int32[4] by = {1, 2, 3, 4}> {
      a = Gather(x, fixed)
      wide = Cast<to = 7>(byte)
      b = Gather(x, wide)
      clipped = Clip(any, low, high)
      c = Gather(x, clipped)
      d = Div(n, by)
    }"""
    inputs = np.zeros((300, 2), np.float32), np.uint8([0, 1, 2, 255]), np.int64([-9, 0, 1, 999]), np.int32([4, 4, 4, 4])
    module = compile_model(onnx_file(tmp_path, text), local_device.info.target)
    assert b"out of range" not in module.read_bytes()
    assert b"by zero" not in module.read_bytes()
    assert local_device.load(module).run(*inputs).outputs[3].tolist() == [4, 2, 1, 1]


def test_seeded_inputs_pass_the_checks(local_device, tmp_path):
    text = """(float[1, 2] one, float[5, 2] x, int64[16] kind, uint8[16] byte, int32[16] n, int32[16] by)
        => (float[16, 2] a, float[16, 2] b, int32[16] c) {
      a = Gather(one, kind)
      wide = Cast<to = 7>(byte)
      b = Gather(x, wide)
      c = Div(n, by)
    }"""
    model = local_device.load(onnx_file(tmp_path, text))
    assert len(model.benchmark(runs=2).samples) >= 2
    assert model.verify()


@pytest.mark.long
def test_only_the_flag_for_it_takes_the_checks_out(local_device, tmp_path):
    path = onnx_file(tmp_path, "(float[5, 2] x, int64[1] at) => (float[1, 2] y) { y = Gather(x, at) }")
    for flag, is_checked in ("--iree-opt-level=O3", True), ("--iree-opt-strip-assertions", False):
        module = compile_model(path, local_device.info.target, [flag])
        assert (b"out of range" in module.read_bytes()) == is_checked
