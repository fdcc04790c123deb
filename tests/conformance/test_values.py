"""Every kind of value crosses to the device and back."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import boardrun
from support.modules import FOUR, SQUARE, WEIGHTED

# MLIR's name, NumPy's type, and an operation on two of them in both.
ARITHMETIC = [
    ("i1", np.bool_, "arith.xori", np.logical_xor),
    *((f"i{bits}", np.dtype(f"int{bits}"), "arith.addi", np.add) for bits in (8, 16, 32, 64)),
    ("f16", np.float16, "arith.addf", np.add),
    ("bf16", ml_dtypes.bfloat16, "arith.addf", np.add),
    ("f32", np.float32, "arith.addf", np.add),
    ("f8E4M3FN", ml_dtypes.float8_e4m3fn, "arith.addf", np.add),
    ("f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, "arith.addf", np.add),
    ("f8E5M2", ml_dtypes.float8_e5m2, "arith.addf", np.add),
    ("f8E5M2FNUZ", ml_dtypes.float8_e5m2fnuz, "arith.addf", np.add),
]


def binary_function(name, element, operation):
    tensor = f"tensor<2x3x{element}>"
    return f"""func.func @{name}(%a: {tensor}, %b: {tensor}) -> {tensor} {{
      %0 = {operation} %a, %b : {tensor}
      return %0 : {tensor}
    }}
    """


def load_text(device, folder, text, **options):
    (folder / "model.mlir").write_text(text)
    return device.load(folder / "model.mlir", **options)


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tolist() == expected.tolist()


@pytest.mark.core
def test_arithmetic_in_each_dtype(device, tmp_path):
    model = load_text(device, tmp_path, "".join(binary_function(f"f_{t}", t, op) for t, _, op, _ in ARITHMETIC))
    for element, dtype, _, reference in ARITHMETIC:
        a, b = np.array([[0, 1, 2], [-3, 0, 4]]).astype(dtype), np.array([[1, 1, 0], [-1, 0, 2]]).astype(dtype)
        assert_same(model.run(a, b, function=f"f_{element}").outputs[0], reference(a, b))


def test_unsigned_integers_keep_their_high_bit(device, tmp_path):
    widths = (8, 16, 32, 64)
    model = load_text(
        device, tmp_path, "".join(binary_function(f"u{n}", f"ui{n}", "stablehlo.maximum") for n in widths)
    )
    for bits in widths:
        a = np.array([[2**bits - 1, 1, 0], [2 ** (bits - 1), 5, 6]], f"uint{bits}")
        b = np.full((2, 3), 3, a.dtype)
        assert_same(model.run(a, b, function=f"u{bits}").outputs[0], np.maximum(a, b))


@pytest.mark.parametrize(
    ("element", "dtype", "operation"),
    [
        ("f64", np.float64, "arith.addf"),
        ("complex<f32>", np.complex64, "stablehlo.add"),
        ("complex<f64>", np.complex128, "stablehlo.add"),
    ],
)
def test_wide_floats_keep_every_bit(device, tmp_path, element, dtype, operation, lacks_f64):
    if "f64" in element and lacks_f64:
        with pytest.raises(boardrun.ModelError, match="no double-precision unit"):
            load_text(device, tmp_path, binary_function("main", element, operation))
        return
    model = load_text(device, tmp_path, binary_function("main", element, operation))
    a, b = np.random.default_rng(0).normal(size=(2, 2, 3)).astype(dtype)
    a = a * (1j if "complex" in element else 1) + a / 3
    assert_same(model.run(a, b).outputs[0], a + b)


def test_packed_int4(device, tmp_path):
    text = """
    func.func @widen(%a: tensor<2x4xi4>) -> tensor<2x4xi8> {
      %0 = arith.extsi %a : tensor<2x4xi4> to tensor<2x4xi8>
      return %0 : tensor<2x4xi8>
    }
    func.func @same(%a: tensor<3x3xi4>) -> tensor<3x3xi4> { return %a : tensor<3x3xi4> }"""
    model = load_text(device, tmp_path, text)
    values = np.array([-8, 7, -1, 0, 1, 2, -3, 5, 4], np.int8)
    even, odd = values[:8].reshape(2, 4), values.reshape(3, 3).astype(ml_dtypes.int4)
    assert_same(model.run(even.astype(ml_dtypes.int4), function="widen").outputs[0], even)
    assert_same(model.run(odd, function="same").outputs[0], odd)


def test_every_byte_of_a_true_bool_counts(device, tmp_path):
    model = load_text(device, tmp_path, binary_function("main", "i1", "arith.andi"))
    twos = np.full((2, 3), 2, np.uint8).view(bool)
    assert model.run(twos, np.ones((2, 3), bool)).outputs[0].all()


@pytest.mark.core
@pytest.mark.parametrize("size", [0, 1, 1000, 7])
def test_dynamic_and_empty_shapes(basics, size):
    a = np.arange(size, dtype=np.float32)
    assert_same(basics.run(a, a + 1, function="mul").outputs[0], a * (a + 1))


@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_sizes_around_a_frame(basics, extra):
    a, b = (np.random.default_rng(n).integers(-128, 128, n, np.int8) for n in ((1 << 20) + extra, 1 << 20))
    second, first = basics.run(a, b, function="swap").outputs
    assert_array_equal(first, a)
    assert_array_equal(second, b)


def test_rank_zero(basics):
    for value in (np.array(1.5, np.float32), np.float32(1.5), 1.5):
        assert_same(basics.run(value, function="square_rank0").outputs[0], np.array(2.25, np.float32))


@pytest.mark.core
def test_scalars_and_several_results(basics):
    outputs = basics.run(-21, 3, 2**40 + 1, -128, function="scalars").outputs
    assert [output.item() for output in outputs] == [-42, 9.0, 2**41 + 2, -128, True]
    assert [output.dtype.name for output in outputs] == ["int32", "float32", "int64", "int8", "bool"]


def test_array_layouts_give_the_same_result(basics):
    a, b = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones((2, 3), np.float32)
    read_only = np.frombuffer(b"x" + a.tobytes(), np.float32, offset=1).reshape(2, 3)

    class OnlyArray:
        def __array__(self, dtype=None, copy=None):
            return a

    class OnlyDlpack:
        __dlpack__, __dlpack_device__ = a.__dlpack__, a.__dlpack_device__

    strided = np.repeat(a, 2, axis=1)[:, ::2]
    for variant in (a.T.copy().T, strided, read_only, a.astype(">f4"), OnlyArray(), OnlyDlpack(), a.tolist()):
        total, difference = basics.run(variant, b, function="sum_and_difference").outputs
        assert_same(total, a + b)
        assert_same(difference, a - b)


def test_inputs_by_name_and_qualified_functions(basics):
    assert [(given.name, given.shape, given.dtype) for given in basics.functions["mul"].inputs] == [
        ("a", (None,), "float32"),
        ("b", (None,), "float32"),
    ]
    assert_same(basics.run({"b": FOUR, "a": FOUR + 1}, function="module.mul").outputs[0], FOUR * (FOUR + 1))


def test_outputs_belong_to_the_caller(basics):
    (first,) = basics.run(FOUR, FOUR, function="mul").outputs
    first += 1
    basics.run(FOUR * 0, FOUR, function="mul")
    assert_same(first, FOUR * FOUR + 1)


def test_async_export(device):
    model = device.load(SQUARE, compile_flags=["--iree-execution-model=async-external"])
    assert len(model.functions["main"].inputs) == 1
    assert_same(model.run(FOUR).outputs[0], FOUR * FOUR)


@pytest.mark.parametrize("suffix", ["safetensors", "irpa"])
def test_parameter_files(device, tmp_path, suffix):
    safetensors.numpy.save_file({"weights": FOUR + 1}, tmp_path / "w.safetensors")
    if suffix == "irpa":
        tool = Path(sys.executable).with_name("iree-convert-parameters")
        subprocess.run([tool, "--parameters=w.safetensors", "--output=w.irpa", "--quiet"], cwd=tmp_path, check=True)
    file = tmp_path / f"w.{suffix}"
    assert_same(device.load(WEIGHTED, parameters={"model": file}).run(FOUR).outputs[0], FOUR * (FOUR + 1))
    for wrong in ({}, {"other": file}):
        with pytest.raises(boardrun.ModelError, match=r"parameter|scope"):
            device.load(WEIGHTED, parameters=wrong)
