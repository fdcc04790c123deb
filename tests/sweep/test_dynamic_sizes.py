"""Dynamic sizes are followed through an ONNX model, which saves copies and checks, and changes no answer."""

import math

import numpy as np
import onnx
import pytest

import boardrun
from boardrun.formats.onnx import reader
from boardrun.formats.onnx.formulas import TooComplexError, axes_in, exact_quotient, size_of_axis
from boardrun.formats.onnx.repairs.table import REPAIRS
from boardrun.formats.onnx.rewriter import OnnxRewriter
from boardrun.formats.onnx.sizes import guard_sizes
from boardrun.formats.onnx.values import Value
from boardrun.formats.onnx.weights import Weights
from boardrun.rewriting.operations import nested
from sweep.drawn_shapes import USUAL_SIZES, drawn_model, inputs_of, other_sizes, outputs_or_none, session_of
from sweep.test_checks import onnx_file

# Attention over a cache, with the shapes that PyTorch's exporters compute, and positions from a table of five.
DECODER = """(float[B, S, 8] x, float[B, 2, P, 4] past) => (float[?, ?, ?] y, float[?, ?, ?, ?] cache)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1}, int64[1] four = {4},
    float[1, 5, 1] table = {1, 2, 3, 4, 5}> {
  batch = Shape<end = 1>(x)
  length = Shape<start = 1, end = 2>(x)
  positions = Slice(table, zero, length, one)
  placed = Add(x, positions)
  by_heads = Concat<axis = 0>(batch, length, rest, four)
  split = Reshape(placed, by_heads)
  query = Transpose<perm = [0, 2, 1, 3]>(split)
  cache = Concat<axis = 2>(past, query)
  total = Shape<start = 2, end = 3>(cache)
  flat_shape = Concat<axis = 0>(rest, total, four)
  flat = Reshape(cache, flat_shape)
  turned = Transpose<perm = [0, 2, 1]>(flat)
  outer = Shape<end = 2>(cache)
  keys_shape = Concat<axis = 0>(outer, four, total)
  keys = Reshape(turned, keys_shape)
  scores = MatMul(query, keys)
  mixed = MatMul(scores, cache)
  back = Transpose<perm = [0, 2, 1, 3]>(mixed)
  shape = Shape(x)
  merged = Reshape(back, shape)
  y = Add(merged, placed)
}"""
RESIDUAL = """(float[N, 1, H, W] x, float[1, 1, 3, 3] wide, float[1, 1, 1, 1] narrow) => (float[?, ?, ?, ?] y) {
  a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, wide)
  b = Conv<strides = [2, 2]>(x, narrow)
  y = Add(a, b)
}"""


def imported_operations(path):
    return [each.name for each in nested(reader.read(path, {}, None).module.operation)]


def decoder_inputs(batch, length, past):
    random = np.random.default_rng(0)
    shapes = {"x": (batch, length, 8), "past": (batch, 2, past, 4)}
    return {name: random.integers(-3, 3, shape).astype(np.float32) for name, shape in shapes.items()}


def evaluated(size, shapes):
    def of_symbol(symbol):
        if symbol.axis:
            return shapes[symbol.axis[0]][symbol.axis[1]]
        return symbol.compute(*(evaluated(operand, shapes) for operand in symbol.operands))

    if isinstance(size, int):
        return size
    return sum(factor * math.prod(map(of_symbol, product)) for product, factor in size.terms.items())


def test_formulas_divide_only_where_nothing_remains():
    a, b, c = (size_of_axis(Value(None, "x", None), axis) for axis in range(3))
    assert exact_quotient(12 * a * (b + c) * 64, (c + b) * 64) == a * 12
    assert exact_quotient(a * a - b * b, a - b) == a + b
    assert exact_quotient(6 * a, 3 * a) == 2
    assert [exact_quotient(6 * a + 2, divisor) for divisor in (0, 3, a, b + 1)] == [None] * 4
    with pytest.raises(TooComplexError):
        math.prod([a + b + c] * 50)


@pytest.mark.parametrize("text", [DECODER, RESIDUAL], ids=["decoder", "residual"])
def test_equal_sizes_are_never_stretched(tmp_path, text):
    assert not {"linalg.generic", "flow.tensor.reshape"} & set(imported_operations(onnx_file(tmp_path, text)))


def test_a_decoder_keeps_its_fixed_sizes_and_its_checks(local_device, tmp_path):
    path = onnx_file(tmp_path, DECODER)
    model = local_device.load(path, verify=False)
    assert [output.shape for output in model.signature().outputs] == [("B", "S", 8), ("B", 2, None, 4)]
    session = session_of(onnx.load(path))
    for sizes in [(1, 1, 0), (1, 1, 6), (2, 5, 3), (3, 1, 1)]:
        inputs = decoder_inputs(*sizes)
        for actual, expected in zip(model.run(inputs).outputs, session.run(None, inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    with pytest.raises(boardrun.ModelError, match=r'Add in "placed".* got float32\[1, 6, 8\] and float32\[1, 5, 1\]'):
        model.run(decoder_inputs(1, 6, 0))
    with pytest.raises(boardrun.ModelError, match=r'Reshape in "flat".* got float32\[1, 2, 0, 4\] and \[-1, 0, 4\]'):
        model.run(decoder_inputs(1, 0, 0))


@pytest.mark.long
def test_a_layer_is_checked_although_only_its_sizes_are_used(local_device, tmp_path):
    text = """(float[A] a, float[B] b, float[C] c, float[D] d) => (int64[1] n, int64[1] m, int64[1] k) {
      sum = Add(a, b)
      n = Shape(sum)
      wanted = Shape(a)
      repeated = Expand(c, wanted)
      m = Shape(repeated)
      shaped = Reshape<allowzero = 1>(d, wanted)
      k = Shape(shaped)
    }"""
    model = local_device.load(onnx_file(tmp_path, text), verify=False)
    one, two, three = (np.ones(size, np.float32) for size in (1, 2, 3))
    assert [each.item() for each in model.run(one, two, three, one).outputs] == [2, 3, 1]
    with pytest.raises(boardrun.ModelError, match='Add in "sum"'):
        model.run(two, three, one, two)
    with pytest.raises(boardrun.ModelError, match='Expand in "repeated"'):
        model.run(two, one, three, two)
    with pytest.raises(boardrun.ModelError, match='Reshape in "shaped"'):
        model.run(two, one, one, three)


@pytest.mark.long
def test_a_count_of_zero_that_a_layer_finds_copies_a_size_as_in_onnxruntime(local_device, tmp_path):
    text = """(float[3, N] x, bool[N] keep) => (float[?, ?] y) <int64[1] rest = {-1}> {
      kept = Compress<axis = 1>(x, keep)
      count = Shape<start = 1>(kept)
      shape = Concat<axis = 0>(count, rest)
      y = Reshape(kept, shape)
    }"""
    path = onnx_file(tmp_path, text)
    inputs = {"x": np.ones((3, 2), np.float32), "keep": np.zeros(2, bool)}
    (expected,) = session_of(onnx.load(path)).run(None, inputs)
    assert local_device.load(path, verify=False).run(inputs).outputs[0].shape == expected.shape == (3, 0)


def test_an_einsum_broadcasts_a_fixed_1_to_a_dynamic_size(local_device, tmp_path):
    text = """(float[A, B] a) => (float[?, ?] y, int64[2] n) <float[1, 3] row = {1, 2, 3}> {
      product = Einsum<equation = "ij,ij->ij">(row, a)
      y = Neg(product)
      n = Shape(y)
    }"""
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    y, n = local_device.load(onnx_file(tmp_path, text), verify=False).run(a).outputs
    np.testing.assert_array_equal(y, a * np.float32([-1, -2, -3]), strict=True)
    assert n.tolist() == [2, 3]


@pytest.mark.long
def test_a_size_that_a_reshape_copies_for_a_zero_is_not_taken_for_zero(local_device, tmp_path):
    text = """(float[A, B] a, float[C, D] b) => (int64[2] n) {
      wanted = Shape(b)
      y = Reshape(a, wanted)
      n = Shape(y)
    }"""
    model = local_device.load(onnx_file(tmp_path, text), verify=False)
    assert model.run(np.ones((2, 3), np.float32), np.ones((2, 0), np.float32)).outputs[0].tolist() == [2, 3]


def test_formulas_give_the_sizes_that_onnxruntime_finds():
    compared = 0
    for seed in range(25):
        model = drawn_model(seed, layers=6)
        rewriter = OnnxRewriter(REPAIRS, 20, guard_sizes, Weights())
        session = session_of(model)
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        rewriter.graph(model.graph)
        values = {name: x for layer in rewriter.layers for name, x in {**layer.inputs, **layer.outputs}.items()}
        for sizes in [USUAL_SIZES, *other_sizes(seed, 12)]:
            inputs = inputs_of(sizes)
            outputs = outputs_or_none(session, inputs)
            if outputs is None or not all(each.size for each in outputs):
                continue
            arrays = inputs | {value.name: array for value, array in zip(model.graph.output, outputs, strict=True)}
            shapes = {values[name]: array.shape for name, array in arrays.items() if name in values}
            for value, shape in shapes.items():
                if all(source in shapes for size in value.sizes for source, _ in axes_in(size)):
                    assert tuple(evaluated(size, shapes) for size in value.sizes) == shape, (seed, sizes)
                    compared += 1
    assert compared > 1000


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_drawn_models_answer_and_fail_as_in_onnxruntime(local_device, tmp_path, seed):
    """Only a call with an empty tensor may differ, by failing."""
    source = drawn_model(seed, layers=8)
    onnx.save(source, path := tmp_path / "drawn.onnx")
    session = session_of(source)
    with local_device.load(path, verify=False) as model:
        for sizes in [USUAL_SIZES, *other_sizes(seed, 30)]:
            inputs = inputs_of(sizes)
            expected = outputs_or_none(session, inputs)
            has_empty_input = 0 in sizes.values()
            try:
                outputs = model.run(inputs).outputs
            except boardrun.ModelError:
                assert expected is None or has_empty_input or not all(each.size for each in expected), sizes
                continue
            if expected is None:
                assert has_empty_input or not all(each.size for each in outputs), sizes
                continue
            for actual, right in zip(outputs, expected, strict=True):
                np.testing.assert_array_equal(actual, right, str(sizes), strict=True)
