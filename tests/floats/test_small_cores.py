"""What the float kernels cost on microcontrollers and on RISC-V, and the flag that limits their tiles."""

import re

import pytest
from numpy.testing import assert_allclose

import boardrun
from boardrun.workflows.tuning.candidates import Candidates
from support import require_core_emulators
from support.float_networks import Network, onnxruntime_outputs

TILE = "--boardrun-float-tile"


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """Returns the file of a small classifier, its input and what onnxruntime makes of that."""
    require_core_emulators()
    network = Network()
    x = network.add("Relu", network.convolve(network.input(1, 8, 12, 12), 32, [3, 3], pads=[1] * 4))
    x = network.add("Relu", network.convolve(x, 32, [3, 3], 32, strides=[2, 2]))
    x = network.add("Softmax", network.dense(network.add("Flatten", x), 10))
    path = network.save(tmp_path_factory.mktemp("net") / "net.onnx", x)
    return path, *network.feeds.values(), *onnxruntime_outputs(path, network.feeds)


def checked_cycles(device, net, **options):
    path, image, expected = net
    with device.load(path, verify=False, **options) as model:
        result = model.run(image)
    assert_allclose(result.outputs[0], expected, rtol=1e-4, atol=1e-6)
    return result.cycles, model.compiled


@pytest.mark.long
@pytest.mark.parametrize(
    "address",
    [
        *("qemu:cortex-m4", "qemu:cortex-m33?clock=80M", "qemu:cortex-m7", "qemu:cortex-m55"),
        *("qemu:riscv32?isa=rv32imfc", "qemu:riscv64?vlen=128", "qemu:springbok", "qemu:armv7"),
    ],
)
def test_the_kernels_are_cheaper_and_no_larger_and_their_export_agrees(net, address, tmp_path):
    with boardrun.connect(address) as device:
        cycles, ours = checked_cycles(device, net)
        irees_cycles, irees = checked_cycles(device, net, kernels="iree")
    assert ["boardrun" in layer.made_by for layer in ours.layers if layer.macs] == [True] * 3
    assert cycles < irees_cycles
    assert ours.footprint.weight_bytes < 1.05 * irees.footprint.weight_bytes
    assert ours.footprint.activation_bytes <= irees.footprint.activation_bytes
    assert all(size is not None and size < 2048 for size in ours.stack_bytes.values())
    exported = boardrun.export(ours, tmp_path / "out", address)
    assert exported.check.compared_calls > 0
    assert exported.check.stack_used_bytes <= exported.stack_bytes


@pytest.mark.slow
@pytest.mark.long
def test_a_tile_limit_reaches_the_kernels_and_the_results(net, tmp_path):
    (flags := tmp_path / "flags.txt").write_text(f"{TILE}=9x9\n--iree-global-opt-use-im2col-for-convs\n{TILE}=1x1\n")
    with boardrun.connect("qemu:cortex-m7") as device:
        cycles, default = checked_cycles(device, net)
        small_cycles, small = checked_cycles(device, net, compile_flags=[f"@{flags}"])
        conditions = device.load(small, verify=False).benchmark(net[1], runs=1).conditions
    assert small_cycles > 1.4 * cycles  # each multiplication now has two loads
    assert small.footprint.code_bytes < default.footprint.code_bytes
    assert not small.fallback_note
    assert f"{TILE}=1x1" in conditions.compile_flags

    def tried(own_flags):
        search = Candidates("cycles", default, own_flags)
        return {flag for each in iter(lambda: search.take([()]), None) for flag in each}

    assert len([flag for flag in tried([]) if flag.startswith(TILE)]) > 5
    assert not [flag for flag in tried([]) if re.search("im2col|data-tiling|ukernels", flag)]
    assert not [flag for flag in tried([f"{TILE}=2x2"]) if flag.startswith(TILE)]


@pytest.mark.parametrize("flag", [TILE, f"{TILE}=6", f"{TILE}=0x4", f"{TILE}=6x4x2", "--boardrun-tile=6x4"])
def test_a_wrong_flag_of_boardruns_own_is_refused(net, local_device, flag):
    with pytest.raises(boardrun.InputError, match=f"expected {TILE}=PIXELSxVECTORS .* got .{flag}"):
        boardrun.compile(net[0], local_device, compile_flags=[flag])
