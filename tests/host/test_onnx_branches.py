"""Models with If, where a branch may be one that cannot be taken."""

import numpy as np
import onnx
import onnx.parser
import pytest

from boardrun import ModelError

pytestmark = pytest.mark.slow
# As PyTorch exports `x.squeeze(-1)`.
SQUEEZE = """
    sizes = Shape(x) size = Gather(sizes, last) is_one = Equal(size, one)
    [squeeze] row = If(is_one) <
        then_branch = a () => (p) { w = Squeeze(x, last) p = Identity(w) },
        else_branch = b () => (q) { q = Identity(x) }>
"""


def written(folder, signature, nodes):
    constants = "int64[1] last = {-1}, int64[1] one = {1}, int64 fast = {16000}, float[2,2] k = {1, 2, 3, 4}"
    text = f'<ir_version: 9, opset_import: ["" : 19]> net {signature} <{constants}> {{ {nodes} }}'
    onnx.save(onnx.parser.parse_model(text), folder / "net.onnx")
    return folder / "net.onnx"


def test_a_branch_of_a_rank_that_later_layers_cannot_take_fails_only_its_calls(local_device, tmp_path):
    # `w` is also the name of a value inside a branch.
    nodes = f"{SQUEEZE} w = Neg(k) [dense] y = Gemm(row, w)"
    model = local_device.load(written(tmp_path, "(float[1,2,length] x) => (float[1,2] y)", nodes), verify=False)
    told = r'If in "squeeze": expected .* \(else_branch fails at Output in "y": .*\), got float32\[1, 2, 3\]'
    with pytest.raises(ModelError, match=told):
        model.run(np.ones((1, 2, 3), "f4"))
    assert model.run(np.float32([[[1], [10]]])).outputs[0].tolist() == [[-31, -42]]
    assert "dense" in [layer.name for layer in model.compiled.layers]


@pytest.mark.long
def test_an_output_that_may_have_either_rank_is_refused(local_device, tmp_path):
    with pytest.raises(ModelError, match=r'If in "squeeze": one branch gives float32\[1, 2\] and the other'):
        local_device.load(written(tmp_path, "(float[1,2,n] x) => (float[] y)", f"{SQUEEZE} y = Neg(row)"))


@pytest.mark.long
def test_a_condition_on_a_static_size_is_decided_although_another_is_dynamic(local_device, tmp_path):
    path = written(tmp_path, "(float[n,2,1] x) => (float[] y)", f"{SQUEEZE} y = Neg(row)")
    assert local_device.load(path).run(np.float32([[[1], [2]]])).outputs[0].tolist() == [[-1, -2]]


def test_seeded_inputs_are_long_enough_and_take_the_branch_of_a_rate(local_device, tmp_path):
    """The other branch has no finite output, so only samples with that rate can be compared."""
    nodes = """is_fast = Equal(rate, fast) windows = MaxPool<kernel_shape = [200], strides = [100]>(x)
        y = If(is_fast) <
            then_branch = a () => (p) { p = Neg(windows) },
            else_branch = b () => (q) { zero = Sub(windows, windows) q = Reciprocal(zero) }>"""
    path = written(tmp_path, "(float[1,1,samples] x, int64 rate) => (float[1,1,?] y)", nodes)
    found = local_device.load(path).verify()
    assert (found.passed, found.samples) == (True, 2)
    assert "samples=256" in found.note


def test_seeded_inputs_that_give_another_rank_than_is_declared_show_nothing(local_device, tmp_path):
    model = local_device.load(written(tmp_path, "(float[1,2,n] x) => (float[1,2] y)", f"{SQUEEZE} y = Neg(row)"))
    found = model.verify()
    assert found.passed is None
    assert '"y" has rank 3, and the model declares 2; give inputs that suit the model' in found.note
    assert model.verify(dims={"n": 1}).passed
