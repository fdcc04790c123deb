"""A model survives the stages at which boardrun stops the compiler, whatever stages the user's flags name."""

import numpy as np
import pytest

import boardrun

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
