"""boardrun's int8 kernels in a whole module on cores with NEON or AVX, where threads share their workgroups."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import boardrun
from boardrun.kernels.int8.backends.table import backend_for
from support import require_core_emulators
from support.quantized_onnx import Net, in_onnxruntime

EMULATED = ("qemu:aarch64?cpu=cortex-a76", "qemu:aarch64?cpu=cortex-a53", "qemu:armv7")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def detector():
    """Returns a network like a part of YOLO's, with a gate. All scales are powers of two, so onnxruntime is exact."""

    def convolved(x, name, *shape, **options):
        weights = net("DequantizeLinear", net.integers(shape), np.float32(2**-11), np.int8(0))
        return net.rounded(net("Conv", x, weights, pads=[shape[-1] // 2] * 4, name=name, **options), 2**-5)

    net = Net()
    x = convolved(net.real_input((1, 19, 40, 44), 2**-5), "stem", 48, 19, 3, 3)
    x = net.rounded(net("Mul", x, net.rounded(net("HardSigmoid", x, alpha=0.25), 2**-7), name="activation"), 2**-5)
    kept, changed = (net.rounded(part, 2**-5) for part in net.outputs("Split", 2, x, [8, 40], axis=1))
    changed = convolved(changed, "depthwise", 40, 1, 5, 5, group=40, strides=[2, 2])
    changed = net.rounded(net("Mul", changed, net.real_input((1, 40, 1, 1), 2**-5), name="gate"), 2**-6)
    changed = net.rounded(net("Resize", changed, "", np.float32([1, 1, 2, 2])), 2**-6)
    joined = net.rounded(net("Concat", kept, changed, axis=1), 2**-5)
    y = net.rounded(net("Add", convolved(joined, "pointwise", 48, 48, 1, 1), x, name="sum"), 2**-5)
    y = net.rounded(net("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4, name="pool"), 2**-5)
    return net.model(y), net.inputs


def check(device, **options):
    model, inputs = detector()
    onnx.save(model, "net.onnx")
    loaded = device.load("net.onnx", verify=False, **options)
    ours = {layer.name for layer in loaded.compiled.layers if layer.made_by == "boardrun"}
    assert ours >= {"stem", "activation", "depthwise", "gate", "pointwise", "sum", "pool"}
    assert 0 < max(loaded.compiled.stack_bytes.values()) <= 16 * 1024

    (expected,) = in_onnxruntime(model, inputs)
    assert len(np.unique(expected)) > 50
    for _ in range(options.get("threads", 1)):
        assert_array_equal(loaded.run(*inputs.values()).outputs[0], expected, strict=True)


def test_threads_give_onnxruntimes_bytes(local_device):
    if not backend_for(local_device.info.target):
        pytest.skip("this machine has neither NEON nor AVX2")
    check(local_device, threads=4)


@pytest.mark.long
@pytest.mark.parametrize("address", EMULATED)
def test_an_arm_core_gives_onnxruntimes_bytes(address):
    require_core_emulators()
    with boardrun.connect(address) as device:
        check(device)
