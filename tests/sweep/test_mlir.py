"""The faults that hand-written MLIR meets too."""

import numpy as np

import boardrun
from support import require_core_emulators


def test_an_input_that_is_returned_is_not_overwritten(local_device, tmp_path):
    (path := tmp_path / "returned.mlir").write_text("""!m = tensor<2x2xf32>
    func.func @main(%a: !m, %c: !m) -> (!m, !m) {
      %sum = linalg.matmul ins(%a, %a : !m, !m) outs(%c : !m) -> !m
      return %c, %sum : !m, !m
    }""")
    a, c = np.float32([[1, 2], [3, 4]]), np.float32([[5, 6], [7, 8]])
    np.testing.assert_array_equal(local_device.load(path).run(a, c).outputs, [c, a @ a + c])


def test_a_gather_from_a_slice_is_right_with_riscv_vectors(tmp_path):
    require_core_emulators()
    (path := tmp_path / "reversed.mlir").write_text("""func.func @main(%x: tensor<4x7x2xf32>) -> tensor<4x3x2xf32> {
      %part = stablehlo.slice %x [0:4, 2:5, 0:2] : (tensor<4x7x2xf32>) -> tensor<4x3x2xf32>
      %reversed = stablehlo.reverse %part, dims = [1] : tensor<4x3x2xf32>
      return %reversed : tensor<4x3x2xf32>
    }""")
    x = np.arange(56, dtype=np.float32).reshape(4, 7, 2)
    with boardrun.connect("qemu:riscv64?vlen=256") as device:
        np.testing.assert_array_equal(device.load(path).run(x).outputs[0], x[:, 4:1:-1])


def test_fourier_transforms_survive_the_stages_of_a_compilation(local_device, tmp_path):
    (path := tmp_path / "fourier.mlir").write_text("""!x = tensor<2x4x8xf32>
    !half = tensor<2x4x5xf32>
    !any = tensor<?x?x?xf32>
    func.func @fixed(%x: !x) -> (!half, !half) {
      %real, %imaginary = tosa.rfft2d %x : (!x) -> (!half, !half)
      return %real, %imaginary : !half, !half
    }
    func.func @dynamic(%x: !any) -> (!any, !any) {
      %real, %imaginary = tosa.rfft2d %x : (!any) -> (!any, !any)
      return %real, %imaginary : !any, !any
    }""")
    x = np.random.default_rng(0).standard_normal((2, 4, 8), np.float32)
    model, expected = local_device.load(path), np.fft.rfft2(x)
    for function in ("fixed", "dynamic"):
        np.testing.assert_allclose(model.run(x, function=function).outputs, [expected.real, expected.imag], atol=1e-4)
