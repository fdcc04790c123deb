"""Quantized ONNX through the compiler and boardrun's own kernels, against onnxruntime."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

import boardrun
from support import require_core_emulators
from support.planting import plant
from support.quantized_onnx import Net, in_onnxruntime

M4 = "qemu:cortex-m4"
OTHER_CORES = ("qemu:cortex-m3", "qemu:cortex-m55", "qemu:riscv32", "qemu:riscv64?vlen=256")
CORES = [M4, *(pytest.param(address, marks=pytest.mark.long) for address in OTHER_CORES)]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    require_core_emulators()
    monkeypatch.chdir(tmp_path)


def run_on(address, model, inputs, **options):
    """Returns the outputs, and the rows of the profile by their names."""
    onnx.save(model, "net.onnx")
    with boardrun.connect(address) as device:
        loaded = device.load("net.onnx", verify=False, **options)
        rows = {row.name: row for row in loaded.profile(*inputs.values()).layers}
        return loaded.run(*inputs.values()).outputs, rows


@pytest.mark.parametrize("address", CORES)
def test_each_kind_of_layer_with_an_operator_of_irees_between_them(address):
    """All scales are powers of two, so onnxruntime's floats are exact, and there are many ties."""

    def weights(*shape):
        return net("DequantizeLinear", net.integers(shape, "int8"), np.float32(2**-9), np.int8(0))

    net = Net("uint8")
    x = net.rounded(net.input(net.floats(2, 3, 9, 6)), 2**-6)
    x = net.rounded(net("Conv", net("Pad", x, [0, 0, 0, 3, 0, 0, 1, 0]), weights(5, 3, 3, 2), name="conv"), 2**-6)
    y = net.rounded(net("Conv", x, weights(5, 1, 3, 3), group=5, pads=[1] * 4, name="depthwise"), 2**-7)
    y = net.rounded(net("LeakyRelu", y, alpha=0.25, name="table"), 2**-7)
    y = net.rounded(net("Relu", net("Sub", x, net.rounded(net("Neg", y), 2**-7), name="difference")), 2**-6)
    pooled = net.rounded(net("AveragePool", y, kernel_shape=[2, 2], strides=[2, 2], name="mean"), 2**-6)
    y = net("Flatten", net("MaxPool", pooled, kernel_shape=[2, 2], name="maximum"))
    model = net.model(net.rounded(net("Gemm", y, weights(11, 45), transB=1, name="dense"), 2**-5), pooled)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"

    outputs, rows = run_on(address, model, net.inputs, dims={"batch": 2})
    for actual, expected in zip(outputs, in_onnxruntime(model, net.inputs), strict=True):
        assert len(np.unique(expected)) > 10
        assert_array_equal(actual, expected, strict=True)
    assert {name: row.macs for name, row in rows.items() if row.made_by == "boardrun"} == {
        "conv": 2 * 8 * 8 * 5 * 3 * 3 * 2,
        "depthwise": 2 * 8 * 8 * 5 * 3 * 3,
        "dense": 2 * 11 * 45,
    } | dict.fromkeys(["table", "difference", "mean", "maximum"])


@pytest.mark.parametrize("address", CORES)
def test_a_quantizer_rounds_halves_to_even_and_saturates(address):
    net = Net("uint8")
    halves = np.arange(-300, 300, dtype="f4") / 8
    large = np.array([2**20, 3 * 2**20, 2**22, 2**30, 1e38, np.inf], "f4")
    x = net.input(np.concatenate([halves, np.nextafter(halves, 99), np.nextafter(halves, -99), large, -large]))
    clipped = net("Clip", x, np.float32(-1.3), np.float32(6))
    model = net.model(net.quantize(x, 0.25, 7)[0], net.quantize(x, 0.3, -128)[0], net.quantize(clipped, 0.25)[0])
    outputs, _ = run_on(address, model, net.inputs)
    for actual, expected in zip(outputs, in_onnxruntime(model, net.inputs), strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.long
def test_the_search_names_a_wrong_layer_among_the_kernels(monkeypatch):
    net = Net()
    y = net.real_input((1, 4, 6, 6))
    for name in ("first", "second", "third"):
        y = net.rounded(net("Conv", y, net.weights((4, 4, 3, 3), 0), pads=[1] * 4, name=name), 0.03)
    onnx.save(net.model(y), "net.onnx")
    plant(monkeypatch, "second", factor=0.8)
    with boardrun.connect(M4) as device:
        assert device.load("net.onnx", verify=False).verify().layer.name == "second"


class _Samples(CalibrationDataReader):
    def __init__(self, samples):
        self._samples = iter(samples)

    def get_next(self):
        return next(self._samples, None)


@pytest.mark.long
@pytest.mark.parametrize(
    ("form", "type_"), [(QuantFormat.QDQ, QuantType.QInt8), (QuantFormat.QOperator, QuantType.QUInt8)]
)
def test_what_onnxruntime_quantizes_passes_and_costs_less(form, type_):
    def convolved(x, inputs):
        return net("Conv", x, net.floats(16, inputs, 3, 3) / 4, net.floats(16), pads=[1] * 4)

    net = Net()
    x = net("Relu", convolved(net.input(net.floats(1, 3, 12, 12)), 3))
    x = net("Flatten", net("GlobalAveragePool", net("Relu", net("Add", x, convolved(x, 16)))))
    onnx.save(net.model(net("Gemm", x, net.floats(10, 16), net.floats(10), transB=1)), "float.onnx")
    samples = _Samples([{"x0": 2 * net.floats(1, 3, 12, 12)} for _ in range(4)])
    quantize_static("float.onnx", "net.onnx", samples, form, per_channel=True, activation_type=type_)
    with boardrun.connect(M4) as device:
        own = device.load("net.onnx", verify=False)
        assert own.verify().passed
        cycles = own.run(net.inputs["x0"]).cycles
        plain = device.load("net.onnx", verify=False, kernels="iree")
        assert 5 * cycles < plain.run(net.inputs["x0"]).cycles
