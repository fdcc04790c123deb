"""Arithmetic that IREE leaves to library routines on some cores, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import boardrun

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
EDGES = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 2, -3, 1e-300, 709, -700, 800, -800, 2.0**52 + 1, np.inf]
REALS = np.array([*EDGES, -np.inf, np.nan, *RANDOM.uniform(-30, 30, 100), *RANDOM.uniform(0.6, 1.5, 100)])
MODERATE = RANDOM.uniform(-10, 10, 101).astype(np.float32)


def elementwise(name, inputs, *steps):
    """One kernel with a result for each step, which is an operation on %a and %b and its result's type."""
    arguments = list(zip("ab", inputs, strict=False))
    results = [result for _, result in steps]
    ins, outs = (", ".join(f"tensor<?x{element}>" for element in side) for side in (inputs, results))
    values = ", ".join(f"%r{n}" for n in range(len(steps)))
    return f"""
    func.func @{name}({", ".join(f"%in_{a}: tensor<?x{t}>" for a, t in arguments)}) -> ({outs}) {{
      %zero = arith.constant 0 : index
      %size = tensor.dim %in_a, %zero : tensor<?x{inputs[0]}>
      {" ".join(f"%out{n} = tensor.empty(%size) : tensor<?x{t}>" for n, t in enumerate(results))}
      {values} = linalg.generic {{iterator_types = ["parallel"],
          indexing_maps = [{", ".join(["affine_map<(i) -> (i)>"] * (len(inputs) + len(steps)))}]}}
          ins({", ".join(f"%in_{a}" for a, _ in arguments)} : {ins})
          outs({", ".join(f"%out{n}" for n in range(len(steps)))} : {outs}) {{
        ^body({", ".join([*(f"%{a}: {t}" for a, t in arguments), *(f"%o{n}: {t}" for n, t in enumerate(results))])}):
          {" ".join(f"%v{n} = {operation} {t}" for n, (operation, t) in enumerate(steps))}
          linalg.yield {values.replace("r", "v")} : {", ".join(results)}
      }} -> ({outs})
      return {values} : {outs}
    }}"""


def division(element):
    steps = ((f"arith.{name} %a, %b :", element) for name in ("divsi", "remsi", "divui", "remui"))
    return elementwise(f"divide_{element}", [element] * 2, *steps)


def casts(real):
    to_integer, to_real = (f"arith.fptosi %a : {real} to", "i64"), ("arith.sitofp %b : i64 to", real)
    return elementwise("cast", [real, "i64"], to_integer, to_real, ("arith.uitofp %b : i64 to", real))


ROWS = """
func.func @rows(%a: tensor<4x25xf32>) -> (tensor<4x25xf32>, tensor<4xf32>) {
  %like = tensor.empty() : tensor<4x25xf32>
  %softmax = linalg.softmax dimension(1) ins(%a : tensor<4x25xf32>) outs(%like : tensor<4x25xf32>) -> tensor<4x25xf32>
  %lowest = arith.constant dense<0xFF800000> : tensor<4xf32>
  %max = linalg.reduce { arith.maximumf } ins(%a : tensor<4x25xf32>) outs(%lowest : tensor<4xf32>) dimensions = [1]
  return %softmax, %max : tensor<4x25xf32>, tensor<4xf32>
}"""
SINGLE = [
    elementwise("curves", ["f32"], ("math.exp %a :", "f32"), ("math.tanh %a :", "f32")),
    elementwise("power", ["f32"] * 2, ("math.powf %a, %b :", "f32")),
    elementwise("extremes", ["f32"] * 2, ("arith.maximumf %a, %b :", "f32"), ("arith.minimumf %a, %b :", "f32")),
    *(ROWS, division("i32"), division("i64"), casts("f32")),
]
DOUBLE = [
    elementwise("functions", ["f64"], *((f"math.{name} %a :", "f64") for name in ("exp", "log", "floor", "round"))),
    elementwise("products", ["f64"] * 2, ("arith.mulf %a, %b :", "f64"), ("arith.divf %a, %b :", "f64")),
    casts("f64"),
]


def load(device, folder, functions):
    (folder / "math.mlir").write_text("".join(functions))
    return device.load(folder / "math.mlir")


def integers(dtype, seed):
    """Of every length and both signs, without 0 and -1."""
    limits, random = np.iinfo(dtype), np.random.default_rng(seed)
    values = random.integers(limits.min, limits.max, 200, dtype) >> random.integers(0, limits.bits, 200, dtype)
    return np.array([limits.min, limits.max, 1, *values[(values != 0) & (values != -1)][:150]], dtype)


def check_casts(model, dtype):
    whole = np.append(integers("int64", 3), [0, 2**60 + 2**36 + 1])  # rounding the last one twice gives another f32
    reals = (whole / 3).astype(dtype)
    truncated, signed, unsigned = model.run(reals, whole, function="cast").outputs
    assert_array_equal(truncated, reals.astype(np.int64))
    assert_array_equal(signed, whole.astype(dtype))
    assert_array_equal(unsigned, whole.view(np.uint64).astype(dtype))


@pytest.fixture(scope="module")
def single(device, tmp_path_factory):
    with load(device, tmp_path_factory.mktemp("math"), SINGLE) as model:
        yield model


def test_exp_and_tanh(single):
    exp, tanh = single.run(MODERATE, function="curves").outputs
    assert_allclose(exp, np.exp(MODERATE), rtol=1e-5)
    assert_allclose(tanh, np.tanh(MODERATE), rtol=1e-5)


def test_pow(single):
    base, exponent = np.abs(MODERATE), MODERATE[::-1] / 2
    assert_allclose(single.run(base, exponent, function="power").outputs[0], base**exponent, rtol=1e-5)


def test_softmax_and_maximum(single):
    a = MODERATE[:100].reshape(4, 25) + np.float32([[0], [200], [-200], [1]])
    softmax, maximum = single.run(a, function="rows").outputs
    weights = np.exp(a - a.max(axis=1, keepdims=True))
    assert_allclose(softmax, weights / weights.sum(axis=1, keepdims=True), rtol=1e-5)
    assert_array_equal(maximum, a.max(axis=1))


def test_maximum_and_minimum_keep_a_nan(single):
    a, b = np.float32([1, 2, np.nan, 3, -np.inf, -1]), np.float32([2, 1, 0, np.nan, 5, -1])
    assert_array_equal(single.run(a, b, function="extremes").outputs, [np.maximum(a, b), np.minimum(a, b)])


@pytest.mark.parametrize("bits", [32, 64])
def test_integer_division(single, bits):
    a, b, unsigned = integers(f"int{bits}", 1)[:143], integers(f"int{bits}", 2)[142::-1], f"uint{bits}"
    found = single.run(a, b, function=f"divide_i{bits}").outputs
    assert_array_equal(found[:2], [(a - np.fmod(a, b)) // b, np.fmod(a, b)])
    assert_array_equal(np.array(found[2:]).view(unsigned), np.divmod(a.view(unsigned), b.view(unsigned)))


@pytest.mark.core
def test_subnormals_depend_on_the_core_alone(device, tmp_path):
    """IREE's runtime has x86 and Cortex-A flush them (fpu_state.c), and a microcontroller keeps them."""
    flushes = device.info.arch in ("x86_64", "aarch64", "armv7")
    a, b = np.float32([1e30, 1e-20, 3, -1e30] * 4), np.float32([1e-40, 1e-20, 2, 1e-40] * 4)
    expected = np.float32([0, 0, 6, 0] * 4) if flushes else a * b
    (tmp_path / "product.mlir").write_text(elementwise("product", ["f32"] * 2, ("arith.mulf %a, %b :", "f32")))
    for threads in {1, min(2, device.info.limits["max_threads"])}:
        with device.load(tmp_path / "product.mlir", threads=threads) as model:
            assert_array_equal(model.run(a, b).outputs[0], expected)


def test_casts_between_f32_and_i64(single):
    check_casts(single, np.float32)


@np.errstate(all="ignore")
def test_f64_is_right_or_refused(device, tmp_path, lacks_f64):
    if lacks_f64:
        with pytest.raises(boardrun.ModelError, match=r"computes in f64.* no double-precision unit"):
            load(device, tmp_path, DOUBLE[1:2])
        return
    model = load(device, tmp_path, DOUBLE)
    exp, log, floor, rounded = model.run(REALS, function="functions").outputs
    assert_allclose(exp, np.exp(REALS), rtol=5e-16)
    assert_allclose(log, np.log(REALS), rtol=5e-16)
    assert_array_equal(floor, np.floor(REALS))
    assert_array_equal(rounded, np.trunc(REALS) + np.sign(REALS) * (np.abs(np.modf(REALS)[0]) >= 0.5))
    other = REALS[::-1]
    assert_array_equal(model.run(REALS, other, function="products").outputs, [REALS * other, REALS / other])
    check_casts(model, np.float64)
