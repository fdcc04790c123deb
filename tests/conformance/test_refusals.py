"""Bad input gets a clear error, and the session goes on."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import boardrun
from boardrun_proto.architectures import ARCHITECTURES
from boardrun_proto.vmfb.flatbuffer import FlatTable
from support.modules import BASICS, FOUR, SQUARE, compiled, crash, spin

MATRIX = np.ones((2, 3), np.float32)


def assert_works(basics):
    assert_array_equal(basics.run(FOUR, FOUR, function="mul").outputs[0], FOUR * FOUR)


def test_wrong_inputs(basics):
    endless = np.broadcast_to(np.float32(0), 2**40)
    for function, inputs, message in [
        ("mul", [FOUR], r"expected 2 inputs \(a: float32\[\?\], b: float32\[\?\]\), got 1"),
        ("mul", [FOUR, FOUR.astype(float)], r'input 1 \("b"\) of mul: expected float32\[\?\], got float64\[4\]'),
        ("mul", [FOUR, "text"], r"input 1 .*got str"),
        ("mul", [FOUR, np.array(["a"])], r"input 1 .*unsupported dtype"),
        ("mul", [FOUR, [[1.0], 2.0]], r"input 1 .*uneven"),
        ("mul", [{"a": FOUR}], r'input 1 \("b"\) of mul is missing'),
        ("mul", [{"a": FOUR, "c": FOUR}], r"no single input 'c'; it takes a, b"),
        ("mul", [endless, endless], r"the device's memory of .* got 8.0 TiB"),
        ("sum_and_difference", [MATRIX, MATRIX.T], r"expected float32\[2, 3\], got float32\[3, 2\]"),
        ("swap", [FOUR, FOUR], r"expected int8\[\?\], got float32\[4\]"),
        ("square_rank0", [np.float64(1)], r"expected float32\[\], got float64\[\]"),
        ("mul", [FOUR, list(FOUR.astype(float))], r"got the float64"),
        ("scalars", [1.0, 1, 1, 1], r"input 0 .*expected int32 scalar, got the float 1.0"),
        ("scalars", [2**32 + 5, 1, 1, 1], r"input 0 .*out of its range"),
        ("scalars", [1, 1e300, 1, 1], r"input 1 .*out of its range"),
        ("scalars", [1, 1, 1, 128], r"input 3 .*out of its range"),
        ("scalars", [np.ones(1, np.int32), 1, 1, 1], r"expected int32 scalar, got int32\[1\]"),
        ("absent", [], r"no function 'absent'; it has accumulate, "),
        ("__init", [], r"no function '__init'"),
        (None, [], r"say which function"),
    ]:
        with pytest.raises(boardrun.InputError, match=message):
            basics.run(*inputs, function=function)
    with pytest.raises(boardrun.InputError, match="positive number"):
        basics.run(FOUR, FOUR, function="mul", timeout=0)
    with pytest.raises(boardrun.ModelError, match=r"!util.list<i32>"):
        basics.run([1], function="takes_a_list")
    assert_works(basics)


def test_linked_dimensions_and_a_false_signature(device, tmp_path):
    def load(output_dtype):
        inputs = [{"name": name, "shape": ["n"], "dtype": "float32"} for name in "xy"]
        function = {"inputs": inputs, "outputs": [{"name": "z", "shape": ["n"], "dtype": output_dtype}]}
        (tmp_path / "signature.json").write_text(json.dumps({"functions": {"mul": function}}))
        return device.load(compiled(BASICS, device.info), signature=tmp_path / "signature.json")

    with pytest.raises(
        boardrun.InputError, match=r'1 \("y"\) of mul: expected float32\[n\] with n = 4, got float32\[2\]'
    ):
        load("float32").run(FOUR, FOUR[:2], function="mul")
    with pytest.raises(boardrun.ModelError, match=r"says int32\[n\], but the module has float32\[\?\]"):
        load("int32")


def test_files_that_are_no_module(device, basics, tmp_path):
    whole = compiled(SQUARE, device.info)
    flipped = bytearray(whole)
    flipped[whole.index(b"\x7fELF") + 1000] ^= 1
    for content, message in [
        (b"", "an empty file"),
        (SQUARE.read_bytes(), "starts with b'func.func"),
        (whole[: len(whole) // 2], "truncated"),
        (whole[:-100], "truncated"),
        (bytes(flipped), "wrong checksum"),
    ]:
        with pytest.raises(boardrun.ModelError, match=f"(?s){message}.*--iree-llvmcpu-target-triple="):
            device.load(content)
    with pytest.raises(boardrun.ModelError, match=r"absent\.vmfb"):
        device.load(tmp_path / "absent.vmfb")
    with pytest.raises(boardrun.InputError, match="compiled already"):
        device.load(whole, compile_flags=["--iree-opt-level=O3"])
    assert_works(basics)


@pytest.mark.core
def test_another_architecture(device):
    triple, name = ("aarch64", "arm_64") if device.info.arch == "x86_64" else ("x86_64", "x86_64")
    settings = {"triple": triple, "cpu": "generic", "cpu-features": "", "abi": ""}
    foreign = compiled(SQUARE, device.info, *(f"--iree-llvmcpu-target-{k}={v}" for k, v in settings.items()))
    with pytest.raises(
        boardrun.ModelError, match=f"embedded-elf-{name}, but the device is {device.info.arch}"
    ) as error:
        device.load(foreign, check_target=False)
    assert all(flag in str(error.value) for flag in device.info.compile_flags)


def test_a_feature_that_the_device_lacks(device):
    known = [name for name in ARCHITECTURES[device.info.arch].features if name not in device.info.features]
    if not known:
        pytest.skip("the core has every feature of its architecture")
    lacking = known[0]
    features = ",".join(f"+{name}" for name in (*device.info.features, lacking))
    with pytest.raises(boardrun.ModelError, match=f"(?s)lacks: .*{lacking}.*iree-compile"):
        device.load(SQUARE, compile_flags=[f"--iree-llvmcpu-target-cpu-features={features}"])


def test_another_bytecode_version(device):
    module = bytearray(compiled(SQUARE, device.info, "--iree-vm-emit-polyglot-zip=false"))
    assert_array_equal(device.load(bytes(module)).run(FOUR).outputs[0], FOUR * FOUR)
    version = 4 + FlatTable.root(bytes(module[4:]))._locate(13)
    module[version : version + 4] = (15 << 16).to_bytes(4, "little")
    with pytest.raises(boardrun.ModelError, match=r"(?s)runtime supports 17.0, module has 15.0.*iree-compile"):
        device.load(bytes(module))


@pytest.mark.core
@pytest.mark.parametrize(
    ("fail", "kind", "message"),
    [
        (crash, boardrun.CrashError, "SIGSEGV"),
        (lambda model: spin(model, timeout=0.3), boardrun.DeadlineError, "within 0.3 s"),
    ],
    ids=["crash", "deadline"],
)
@pytest.mark.usefixtures("keeps_globals")
def test_a_lost_call_costs_only_its_own_globals(device, basics, fail, kind, message):
    other, tensor = device.load(BASICS), device.put(FOUR)
    for model in (basics, other):
        model.run(function="tick")
    with pytest.raises(kind, match=f"{message}.*globals were lost"):
        fail(basics)
    for function in ("tick", "recall"):  # one that only reads the state would be wrong too
        with pytest.raises(boardrun.ModelError, match=r"lost its state.*reset\(\)"):
            basics.run(function=function)
    basics.reset()
    assert [model.run(function="tick").outputs[0] for model in (basics, other)] == [1, 2]
    assert_array_equal(basics.run(tensor, tensor, function="mul").outputs[0], FOUR * FOUR)


@pytest.mark.core
def test_an_index_out_of_range_fails_only_its_call(device, tmp_path):
    (path := tmp_path / "lookup.mlir").write_text("""
    func.func @main(%table: tensor<1x4x1xf32>, %indices: tensor<1x2xi32>) -> tensor<1x2x1xf32> {
      %rows = tosa.gather %table, %indices : (tensor<1x4x1xf32>, tensor<1x2xi32>) -> tensor<1x2x1xf32>
      return %rows : tensor<1x2x1xf32>
    }""")
    model, table = device.load(path), FOUR.reshape(1, 4, 1)
    with pytest.raises(boardrun.InputError, match=r"tosa.gather at line 3: expected indices within an axis of size 4"):
        model.run(table, [[0, 4]])
    assert_array_equal(model.run(table, [[3, 0]]).outputs[0], [[[4], [1]]])
