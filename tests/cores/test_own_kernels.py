"""boardrun's own int8 kernels in a whole module, against LiteRT's reference kernels."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.testing import assert_array_equal

import boardrun
from boardrun.compiler import own_kernels
from boardrun.compiler.compilers import bundled_compiler
from boardrun.kernels.int8.backends.table import backend_for
from boardrun.kernels.int8.launch import Int8Kernels
from boardrun.kernels.int8.layers import Softmax
from boardrun.kernels.mlir.kernel import KernelWriter
from boardrun.rewriting.repairs import RefusedError
from boardrun.workflows.tuning.candidates import Candidates
from support import require_core_emulators, require_program
from support.commands import cli
from support.int8_models import (
    NETWORK_INPUT,
    constant_branch,
    mixed_network,
    padded_network,
    pruned_network,
    two_dense_layers,
)
from support.tflite_models import Writer

M4 = "qemu:cortex-m4"
OTHER_CORES = (
    *(f"qemu:cortex-m{name}" for name in (0, 3, 7, 55)),
    *("qemu:riscv32", "qemu:springbok", "qemu:riscv64", "qemu:riscv64?vlen=256"),
    *("qemu:aarch64?cpu=cortex-a76", "qemu:armv7", "local"),
)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    require_core_emulators()
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def m4():
    require_core_emulators()
    with boardrun.connect(M4) as device:
        yield device


def saved(content):
    path = Path("net.tflite")
    path.write_bytes(content)
    return path


def litert_outputs(content, given):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], given)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def assert_equals_litert(model, content, shape=NETWORK_INPUT, dtype="int8"):
    given = np.random.default_rng(1).integers(0, 256, shape, np.uint8).view(dtype)
    for actual, expected in zip(model.run(given).outputs, litert_outputs(content, given), strict=True):
        assert len(np.unique(expected)) > 3  # or saturation would hide a fault
        assert_array_equal(actual, expected, strict=True)


def makers(layers):
    return {layer.name: layer.made_by for layer in layers}


def test_a_network_equals_litert_and_only_its_declined_layer_is_irees(m4):
    content = mixed_network()
    model = m4.load(saved(content), verify=False)
    assert_equals_litert(model, content)
    made_by = makers(model.compiled.layers)
    assert made_by.pop("largest") == "iree"
    assert set(made_by.values()) == {"boardrun"}
    assert {"stem", "sum", "shifted", "pooled", "mean", "logits", "scores"} <= made_by.keys()


@pytest.mark.long
@pytest.mark.parametrize(("address", "dtype"), [(M4, "uint8"), *((address, "int8") for address in OTHER_CORES)])
def test_it_equals_litert_on_every_core(address, dtype):
    content = mixed_network(dtype)
    with boardrun.connect(address) as device:
        model = device.load(saved(content), verify=False)
        assert makers(model.compiled.layers)["stem"] == "boardrun"
        assert_equals_litert(model, content, dtype=dtype)


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_an_activation_and_its_gate_equal_litert_on_a_big_core(dtype):
    def tensor(name, shape, scale, zero_point):
        return writer.tensor(name, shape, dtype, scale, zero_point + 128 * (dtype == "uint8"))

    writer = Writer()
    shape = [1, 6, 5, 21]
    image = tensor("image", shape, 0.04, -9)
    swished = tensor("swished", shape, 0.02, -100)
    largest = tensor("largest", [1, 1, 1, 21], 0.02, -100)
    gate = tensor("gate", [1, 1, 1, 21], 1 / 256, -128)
    gated = tensor("gated", shape, 0.017, -90)
    writer.operator("HARD_SWISH", [image], [swished])
    writer.operator("MAX_POOL_2D", [swished], [largest], "Pool2D", filterHeight=6, filterWidth=5, strideH=6, strideW=5)
    writer.operator("LOGISTIC", [largest], [gate])
    writer.operator("MUL", [gate, swished], [gated], "Mul")
    content = writer.end_graph([image], [gated]).content()
    with boardrun.connect("qemu:aarch64?cpu=cortex-a76") as device:
        model = device.load(saved(content), verify=False)
        ours = {name for name, maker in makers(model.compiled.layers).items() if "boardrun" in maker}
        assert ours == {"swished", "largest", "gate", "gated"}
        assert_equals_litert(model, content, shape, dtype)


def test_equal_layers_share_a_kernel_whose_stack_is_known(m4):
    compiled = boardrun.compile(saved(mixed_network()), m4)
    kernels = {layer.name: layer.kernels for layer in compiled.layers}
    assert kernels["first"] == kernels["second"]
    (stem,) = kernels["stem"]
    assert compiled.stack_bytes[stem] > 9 * 4  # the registers that the function in C saves


def test_a_saved_module_says_who_made_each_kernel():
    cli("compile", saved(mixed_network()), "-d", M4, "-o", "net.vmfb")
    profile = json.loads(cli("profile", "net.vmfb", "-d", M4, "--json").stdout)
    for part in "layers", "kernels":
        made_by = {row["layers"][0]: row["made_by"] for row in profile[part]}
        assert (made_by["stem"], made_by["largest"]) == ("boardrun", "iree")


def test_a_profile_prints_who_made_each_layer(m4):
    profile = m4.load(saved(mixed_network()), verify=False).profile()
    header, costliest = str(profile).splitlines()[:2]
    assert costliest[header.index("made by") :].startswith("boardrun ")


def test_it_is_verified_as_any_other():
    cli("verify", saved(mixed_network()), "-d", M4)


@pytest.mark.long
def test_kernels_iree_leaves_all_to_iree_which_costs_more(m4):
    path = saved(mixed_network())
    ours = m4.load(path, verify=False).profile()
    irees = m4.load(path, kernels="iree", verify=False).profile()
    assert {kernel.made_by for kernel in irees.kernels} == {"iree"}
    assert sum(kernel.cycles for kernel in ours.kernels) < sum(kernel.cycles for kernel in irees.kernels)


@pytest.mark.long
def test_constant_channels_cost_nothing_and_change_no_output(m4):
    costs = {}
    for dead in 0, 16:
        content = pruned_network(dead)
        model = m4.load(saved(content), verify=False)
        assert_equals_litert(model, content)
        costs[dead] = {layer.name: layer.cycles for layer in model.profile().layers}
    for name in "wide", "filtered", "logits":
        assert costs[16][name] < 0.75 * costs[0][name]


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_convolutions_take_a_pad_as_their_own_padding(m4, dtype):
    content = padded_network(dtype)
    model = m4.load(saved(content), verify=False)
    assert_equals_litert(model, content, dtype=dtype)
    assert makers(model.compiled.layers).keys() & {"joined", "copied", "deeper"} == {"copied", "deeper"}


@pytest.mark.long
def test_a_layer_whose_input_is_computed_from_constants_costs_nothing(m4):
    content = constant_branch()
    model = m4.load(saved(content), verify=False)
    assert makers(model.compiled.layers) == {"sum": "boardrun"}
    assert_equals_litert(model, content, [4, 16])


@pytest.mark.long
def test_a_dynamic_module_is_left_to_iree(m4):
    path = saved(two_dense_layers(batch=-1))
    assert set(makers(boardrun.compile(path, m4).layers).values()) == {"boardrun"}
    dynamic = boardrun.compile(path, m4, dynamic=True)
    assert set(makers(dynamic.layers).values()) == {"iree"}
    assert not dynamic.fallback_note


@pytest.mark.long
def test_kernels_that_do_not_build_are_left_to_iree_with_a_note():
    flag = "--iree-llvmcpu-target-cpu-features=+m,+unheard"  # which LLVM ignores, and zig refuses
    with boardrun.connect("qemu:riscv32") as device:
        compiled = boardrun.compile(saved(two_dense_layers()), device, compile_flags=[flag])
    assert set(makers(compiled.layers).values()) == {"iree"}
    assert "without boardrun's defaults and kernels" in compiled.fallback_note
    assert "unheard" in compiled.fallback_note


@pytest.mark.long
def test_a_build_that_never_ends_is_left_to_iree_until_it_gets_more_time(tmp_path, monkeypatch):
    path = saved(two_dense_layers())
    monkeypatch.setenv("BOARDRUN_CACHE", str(tmp_path / "cache"))  # which has no object yet
    endless_zig = "import sys, time\nwhile 'ziglang' in sys.orig_argv:\n    time.sleep(1)\n"
    (tmp_path / "sitecustomize.py").write_text(endless_zig)
    with boardrun.connect("local") as device:
        if not backend_for(device.info.target):
            pytest.skip("this host has no int8 kernels")
        with monkeypatch.context() as hanging:
            hanging.setenv("PYTHONPATH", str(tmp_path))
            hanging.setenv("BOARDRUN_KERNELS_SECONDS", "1")
            compiled = boardrun.compile(path, device)
        assert set(makers(compiled.layers).values()) == {"iree"}
        assert "took over 1 s; set BOARDRUN_KERNELS_SECONDS to allow more" in compiled.fallback_note
        assert set(makers(boardrun.compile(path, device).layers).values()) == {"boardrun"}


@pytest.mark.long
def test_without_zig_a_model_is_left_to_iree_until_it_is_installed(tmp_path, monkeypatch):
    path = saved(two_dense_layers())
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['ziglang'] = None\n")
    with boardrun.connect("qemu:riscv64") as device:
        with monkeypatch.context() as hidden:
            hidden.setenv("PYTHONPATH", str(tmp_path))
            hidden.setitem(sys.modules, "ziglang", None)
            compiled = boardrun.compile(path, device)
        assert set(makers(compiled.layers).values()) == {"iree"}
        assert "`offload` extra" in compiled.fallback_note
        assert set(makers(boardrun.compile(path, device).layers).values()) == {"boardrun"}


@pytest.mark.long
def test_another_compiler_links_them_too(m4, tmp_path):
    other = tmp_path / "iree-compile"
    other.write_text(f'#!/bin/sh\nexec "{bundled_compiler().path}" "$@"\n')
    other.chmod(0o755)
    content = two_dense_layers()
    model = m4.load(saved(content), compiler=other, verify=False)
    assert set(makers(model.compiled.layers).values()) == {"boardrun"}
    assert_equals_litert(model, content, [1, 16])


@pytest.mark.parametrize("shape", [[1, 9], [None, 10]])
def test_a_launch_refuses_an_input_that_may_be_too_short(m4, shape):
    int8 = Int8Kernels(backend_for(m4.info.target), m4.info.target)
    kernel = KernelWriter([("int8", shape)])
    with pytest.raises(RefusedError, match=r"expected a layer's input of int8\[1, 10\]"):
        int8.launch(kernel, Softmax((1, 10), 0.1), *kernel.inputs)


def test_tune_skips_the_flags_for_products_that_iree_does_not_compile(m4):
    def tried(compiled):
        candidates = Candidates("cycles", compiled, [])
        return {flag for flags in iter(lambda: candidates.take([()]), None) for flag in flags}

    flags = tried(boardrun.compile(saved(mixed_network()), m4))
    assert "--iree-llvmcpu-loop-unrolling" in flags
    assert not any("im2col" in flag or "data-tiling" in flag for flag in flags)


def test_a_changed_template_changes_the_key_of_the_cache(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(own_kernels.kernels.__file__).parent, tmp_path / "kernels")
    monkeypatch.setattr(own_kernels.kernels, "__file__", str(folder / "__init__.py"))
    digest = own_kernels.generator_digest.__wrapped__
    before = digest()
    template = next(folder.rglob("*.jinja"))
    template.write_text(template.read_text() + "\n")
    assert digest() != before


@pytest.mark.long
@pytest.mark.skipif("BOARDRUN_RISCV64_TOOLS" not in os.environ, reason="BOARDRUN_RISCV64_TOOLS is not set")
@pytest.mark.parametrize("address", ["qemu:riscv64", "qemu:riscv64?vlen=256"])
def test_iree_run_module_runs_a_saved_module(address):
    content = mixed_network()
    compiled = boardrun.compile(saved(content), address)
    assert makers(compiled.layers)["stem"] == "boardrun"
    compiled.save("net.vmfb")
    given = np.random.default_rng(1).integers(-128, 128, NETWORK_INPUT, np.int8)
    np.save("image.npy", given)
    expected = litert_outputs(content, given)

    emulator = [require_program("qemu-riscv64"), "-cpu", "rv64,v=true,vext_spec=v1.0,vlen=256"]
    tool = [Path(os.environ["BOARDRUN_RISCV64_TOOLS"], "iree-run-module"), "--device=local-sync"]
    outputs = [f"--output=@{number}.npy" for number in range(len(expected))]
    command = [*emulator, *tool, "--module=net.vmfb", "--function=main", "--input=@image.npy", *outputs]
    run = subprocess.run(command, capture_output=True, text=True)
    if "riscv_hwprobe syscall failed" in run.stderr:
        pytest.skip("this qemu-riscv64 is too old for IREE's runtime")
    assert run.returncode == 0, run.stderr
    for number, each in enumerate(expected):
        assert_array_equal(np.load(f"{number}.npy"), each, strict=True)
