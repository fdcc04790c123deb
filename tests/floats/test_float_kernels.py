"""boardrun's own float kernels in a whole module, against onnxruntime and NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import boardrun
from support import require_core_emulators
from support.float_networks import Network, draw, onnxruntime_outputs
from support.planting import F16_FLAGS

CORES = (
    *("qemu:aarch64?cpu=cortex-a76", "qemu:armv7", "qemu:riscv64", "qemu:riscv64?vlen=256", "qemu:riscv32"),
    *("qemu:riscv32?vlen=128", "qemu:riscv64?vlen=1024", "qemu:springbok"),
    *("qemu:cortex-m4", "qemu:cortex-m7", "qemu:cortex-m33", "qemu:cortex-m55"),
)
SUMMING = ("Conv", "ConvTranspose", "MatMul", "Gemm", "MaxPool", "AveragePool")


def own_layers(model):
    return {layer.name for layer in model.compiled.layers if layer.made_by == "boardrun"}


def assert_agrees(model, path, feeds):
    for actual, expected in zip(model.run(*feeds.values()).outputs, onnxruntime_outputs(path, feeds), strict=True):
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        assert_allclose(actual, expected, rtol=1e-4, atol=2e-5 * largest, strict=True)


def check_drawn(device, folder, seed, count, has_open_sizes=False, **options):
    network, outputs = draw(seed, count, has_open_sizes)
    path = network.save(folder / "drawn.onnx", *outputs)
    with device.load(path, verify=False, **options) as model:
        assert_agrees(model, path, network.feeds)
        makers = [layer.made_by for layer in model.compiled.layers if layer.operator in SUMMING]
        assert sum("boardrun" in maker for maker in makers) > 0.7 * len(makers)  # the rest have a single weight or so


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 12))])
def test_drawn_networks_are_right(local_device, tmp_path, seed):
    check_drawn(local_device, tmp_path, seed, 14 if seed else 6, threads=1 + seed % 2)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(20, 28))
def test_drawn_networks_with_open_sizes_are_right(local_device, tmp_path, seed):
    check_drawn(local_device, tmp_path, seed, 6, has_open_sizes=True)


@pytest.mark.long
@pytest.mark.parametrize("has_open_sizes", [False, True])
@pytest.mark.parametrize("address", CORES)
def test_drawn_networks_are_right_on_a_core(tmp_path, address, has_open_sizes):
    require_core_emulators()
    with boardrun.connect(address) as device:
        check_drawn(device, tmp_path, 30 + CORES.index(address), 5 if has_open_sizes else 12, has_open_sizes)


@pytest.mark.long
@pytest.mark.parametrize("features", ["+sse2", "+avx", "+avx,+avx2,+fma"])
def test_drawn_networks_are_right_with_narrower_vectors(local_device, tmp_path, features):
    if not local_device.info.target.has("avx2"):
        pytest.skip("this host is not an x86-64 with AVX2")
    check_drawn(local_device, tmp_path, 40, 12, compile_flags=[f"--iree-llvmcpu-target-cpu-features={features}"])


@pytest.mark.long
def test_open_sizes_are_right_on_an_armv7_without_neon_or_a_division(tmp_path):
    require_core_emulators()
    with boardrun.connect("qemu:armv7") as device:
        check_drawn(device, tmp_path, 6, 6, True, compile_flags=["--iree-llvmcpu-target-cpu-features=+vfp3,-neon,-d32"])


def test_a_residual_block_is_one_kernel_for_each_convolution_and_two_threads_give_the_same(local_device, tmp_path):
    network = Network()
    stem = network.convolve(network.input(1, 16, 30, 30), 40, [1, 1])
    inner = network.add("Relu", network.convolve(stem, 40, [3, 3], pads=[1] * 4))
    block = network.add("Relu", network.add("Add", network.convolve(inner, 40, [3, 3], pads=[1] * 4), stem))
    path = network.save(tmp_path / "block.onnx", network.add("GlobalAveragePool", block))
    compiled = boardrun.compile(path, local_device)
    assert {layer.made_by for layer in compiled.layers} == {"boardrun"}
    assert len(compiled.stack_bytes) == 4
    assert compiled.footprint.activation_bytes < 4 * 30 * 30 * (16 + 3 * 40) + 1024  # so there is no padded copy
    assert all(0 < size < 16384 for size in compiled.stack_bytes.values())
    results = []
    for threads in (1, 2):
        with local_device.load(compiled, verify=False, threads=threads) as model:
            assert_agrees(model, path, network.feeds)
            results.append(model.run(*network.feeds.values()).outputs[0])
    assert_array_equal(*results)


@pytest.mark.long
def test_one_module_serves_every_length_of_a_sequence(local_device, tmp_path):
    network = Network()
    x = network.input(1, 50, 24, open_axes=[1])
    keys = network.add("Transpose", network.dense(x, 24), perm=[0, 2, 1])
    scores = network.add("Softmax", network.add("MatMul", network.dense(x, 24), keys))
    path = network.save(tmp_path / "attention.onnx", network.dense(network.add("MatMul", scores, x), 70))
    with local_device.load(path, verify=False) as model:
        assert {scores, "MatMul0"} <= own_layers(model)
        for length in (1, 2, 3, 4, 5, 15, 16, 17, 31, 32, 33, 50):
            assert_agrees(model, path, {x: network.feeds[x][:, :length]})


@pytest.mark.long
def test_a_tied_embedding_is_stored_once(local_device, tmp_path):
    network = Network()
    table = network.weights(1003, 48)
    tokens = network.add("Cast", network.input(9), to=7)
    network.feeds["x0"] = np.float32([0, 1, 63, 64, 500, 959, 960, 1001, 1002])
    logits = network.add("MatMul", network.add("Gather", table, tokens), network.add("Transpose", table))
    path = network.save(tmp_path / "tied.onnx", logits)
    with local_device.load(path, verify=False) as model:
        assert_agrees(model, path, network.feeds)
        assert logits in own_layers(model)
        assert model.footprint.weight_bytes < 1.1 * 4 * 1003 * 48


@pytest.mark.long
def test_weights_that_two_layers_share_are_stored_once(local_device, tmp_path):
    network = Network()
    weights = network.weights(192, 32, 3, 3)
    outputs = [network.add("Conv", network.input(1, 32, size, size), weights) for size in (3, 4, 9, 20)]
    compiled = boardrun.compile(network.save(tmp_path / "shared.onnx", *outputs), local_device)
    assert compiled.footprint.weight_bytes < 1.1 * 4 * 192 * 32 * 9


FUNCTIONS = {
    "Exp": np.exp,
    "Erf": np.vectorize(math.erf),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x: np.where(x < 0, np.float32(0.01) * x, x),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}


def check_functions(device, folder):
    """A mean over one pixel and its copy passes each number on unchanged, even a NaN or an infinity."""
    sizes = np.geomspace(1e-30, 1e30, 1500), np.linspace(0, 12, 1500), np.linspace(80, 110, 200)
    numbers = np.concatenate([*sizes, *(-each for each in sizes), [np.nan, np.inf, -np.inf]], dtype=np.float32)
    network = Network()
    names = [network.add(name, network.add("ReduceMax", network.input(2, len(numbers)), [0])) for name in FUNCTIONS]
    with device.load(network.save(folder / "functions.onnx", *names), verify=False) as model:
        assert set(names) <= own_layers(model)
        outputs = model.run(*[np.stack([numbers, numbers])] * len(names)).outputs
    for (name, function), actual in zip(FUNCTIONS.items(), outputs, strict=True):
        with np.errstate(all="ignore"):
            expected = function(numbers.astype(np.float64)).astype(np.float32)
        assert_allclose(actual[0], expected, rtol=1e-6, atol=1e-6 if name == "HardSwish" else 2e-38, err_msg=name)
        if name in ("Erf", "Tanh", "Sigmoid"):
            assert np.nanmax(np.abs(actual)) == 1


def test_activations_are_right_for_any_number(local_device, tmp_path):
    check_functions(local_device, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("address", CORES)
def test_activations_are_right_for_any_number_on_a_core(tmp_path, address):
    require_core_emulators()
    with boardrun.connect(address) as device:
        check_functions(device, tmp_path)


@pytest.mark.long
def test_a_nan_reaches_the_outputs_that_read_it_and_no_others(local_device, tmp_path):
    network = Network()
    x = network.input(1, 12, 9, 9)
    network.feeds[x][0, 3, 0, 8] = np.nan
    spread = network.add("ConvTranspose", x, network.weights(12, 5, 3, 3), strides=[2, 2])
    outputs = network.convolve(x, 20, [3, 3], pads=[1] * 4), network.convolve(x, 12, [3, 3], 12, pads=[1] * 4), spread
    path = network.save(tmp_path / "nan.onnx", *outputs)
    with local_device.load(path, verify=False) as model:
        assert_agrees(model, path, network.feeds)


def test_a_product_in_mlir_keeps_its_line_and_its_macs(local_device, tmp_path):
    (path := tmp_path / "product.mlir").write_text("""
    func.func @main(%a: tensor<20x30xf32>, %b: tensor<30x40xf32>, %c: tensor<20x40xf32>) -> tensor<20x40xf32> {
      %y = linalg.matmul ins(%a, %b : tensor<20x30xf32>, tensor<30x40xf32>)
                         outs(%c : tensor<20x40xf32>) -> tensor<20x40xf32>
      return %y : tensor<20x40xf32>
    }""")
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-9, 9, shape).astype(np.float32) for shape in ((20, 30), (30, 40), (20, 40)))
    with local_device.load(path, verify=False) as model:
        assert_array_equal(model.run(a, b, c).outputs[0], a @ b + c)
        (layer,) = model.compiled.layers
    assert (layer.made_by, layer.macs) == ("boardrun", 20 * 30 * 40)
    assert layer.name.endswith(":3")


@pytest.mark.long
def test_a_flag_that_narrows_products_leaves_them_to_iree(local_device, tmp_path):
    network = Network()
    path = network.save(tmp_path / "dense.onnx", network.dense(network.input(8, 64), 64))
    compiled = boardrun.compile(path, local_device, compile_flags=F16_FLAGS)
    assert {layer.made_by for layer in compiled.layers} == {"iree"}
