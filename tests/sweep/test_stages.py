"""A model survives the stages at which boardrun stops the compiler, whatever stages the user's flags name."""

import numpy as np
import onnx
import pytest

import boardrun
from sweep.test_checks import onnx_file

DOUBLED = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


def test_a_stage_that_is_too_late_for_repairs_is_refused(local_device, tmp_path):
    (path := tmp_path / "doubled.mlir").write_text(DOUBLED)
    with pytest.raises(boardrun.ModelError, match=r"got 'stream'.*Load the model's source"):
        local_device.load(path, compile_flags=["--compile-from=stream"])


@pytest.mark.parametrize("flag", ["--compile-from=start", "--compile-from=input", "--compile-to=end"])
def test_an_early_stage_may_be_named(local_device, tmp_path, flag):
    (path := tmp_path / "doubled.mlir").write_text(DOUBLED.replace("func.func", "util.func").replace("ret", "util.ret"))
    model = local_device.load(path, compile_flags=[flag])
    np.testing.assert_array_equal(model.run(np.float32([1, 2])).outputs[0], [2, 4])


@pytest.mark.parametrize("size", ["3", pytest.param("N", marks=pytest.mark.long)])
def test_concatenations_that_start_alike_share_no_memory(local_device, tmp_path, size):
    text = f"""(float[{size}] a, float[{size}] b, float[2] c) => (float[?] x, float[?] y, float[?] z) {{
      negated = Neg(b)
      doubled = Add(a, a)
      x = Concat<axis = 0>(c, b, a)
      y = Concat<axis = 0>(c, negated, a)
      z = Concat<axis = 0>(c, b, doubled)
    }}"""
    model = local_device.load(onnx_file(tmp_path, text), verify=False)
    x, y, z = model.run(np.float32([1, 2, 3]), np.float32([4, 5, 6]), np.float32([7, 8])).outputs
    assert x.tolist() == [7, 8, 4, 5, 6, 1, 2, 3]
    assert y.tolist() == [7, 8, -4, -5, -6, 1, 2, 3]
    assert z.tolist() == [7, 8, 4, 5, 6, 2, 4, 6]


@pytest.mark.long
def test_a_shape_that_is_computed_as_a_tensor_takes_no_kernel(local_device, tmp_path):
    text = """(float[A, B, C] x) => (float[?, ?] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
        int64[1] three = {3}> {
      shape = Shape(x)
      a = Slice(shape, zero, one)
      b = Slice(shape, one, two)
      c = Slice(shape, two, three)
      larger = Max(a, c)  # which the reader does not follow
      rows = Mul(a, larger)
      wanted = Concat<axis = 0>(rows, b)
      y = Reshape(x, wanted)
    }"""
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    launches = {}
    for kernels in ("auto", "iree"):
        model = local_device.load(onnx_file(tmp_path, text), kernels=kernels, verify=False)
        np.testing.assert_array_equal(model.run(x).outputs[0], x.reshape(8, 3))
        launches[kernels] = sum(kernel.launches for kernel in model.profile(x).kernels)
    assert launches["auto"] == 0 < launches["iree"]


def test_the_first_padding_may_be_as_large_as_a_later_one_where_fills_are_kernels(local_device, tmp_path):
    graph = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        main (float[1, 2, 6, 6] x, float[2, 2, 3, 3] weights) => (float[1, 2, 6, 6] z) {
            y = Conv <pads = [1, 1, 1, 1]> (x, weights)
            z = Conv <pads = [2, 2, 0, 0]> (y, weights)
        }""")
    onnx.save(graph, tmp_path / "padded.onnx")
    assert local_device.load(tmp_path / "padded.onnx", compile_flags=["--iree-stream-emulate-memset"]).verify()
