"""Verdicts, and the layer that is named."""

import json
import math
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import pytest

import boardrun
from support import require_core_emulators, require_program, tflite_models
from support.commands import cli
from support.modules import BASICS, FOUR, compiled
from support.planting import BF16_FLAGS, plant

X = np.random.default_rng(1).standard_normal((3, 8), np.float32)
MATMULS = """func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %a = stablehlo.tanh %x : tensor<8x8xf32>
  %b = stablehlo.dot %a, %x : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %c = stablehlo.abs %b : tensor<8x8xf32>
  return %c : tensor<8x8xf32>
}"""


def saved(content, name="model.tflite"):
    Path(name).write_bytes(content)
    return name


def test_the_figures_are_those_against_onnxruntime(local_device, chain):
    model = local_device.load(path := chain(), compile_flags=BF16_FLAGS, verify=False)
    found, (actual,) = model.verify(X), model.run(X).outputs
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": X})
    noise = (actual - expected).astype(float)
    assert (found.passed, bool(found), found.reference) == (False, False, f"onnxruntime {onnxruntime.__version__}")
    (output,) = found.outputs
    assert (output.name, output.largest_error) == ("y1", pytest.approx(abs(noise).max(), rel=1e-3))
    assert output.snr_db == pytest.approx(10 * math.log10((expected**2).sum() / (noise**2).sum()), rel=1e-3)
    assert (found.layer.name, found.layer.operator, found.span) == ("dense0", "MatMul", (found.layer,))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_a_sound_tflite_model_passes(local_device, dtype):
    found = local_device.load(saved(tflite_models.classifier(dtype))).verify()
    assert found and found.layer is None and found.reference.startswith("LiteRT")


@pytest.mark.long
def test_each_signature_has_its_own_reference(local_device):
    model = local_device.load(saved(tflite_models.two_signatures()))
    assert model.verify(dims={"in_a:0.0": 2, "in_b:0.0": 2}) and model.verify([3, -4], function="negate")


@pytest.mark.parametrize("layer", ["tanh6", *(pytest.param(f"dense{n}", marks=pytest.mark.long) for n in (0, 15))])
def test_a_wrong_layer_is_found_in_a_few_compilations(local_device, chain, monkeypatch, layer):
    files = plant(monkeypatch, layer)
    assert local_device.load(chain(16)).verify().layer.name == layer
    assert len(set(files)) <= 4


@pytest.mark.long
@pytest.mark.parametrize(("layer", "operator"), [("features", "CONV_2D"), ("logits", "FULLY_CONNECTED")])
def test_a_wrong_quantized_layer_is_told_from_the_drift_after_it(local_device, monkeypatch, layer, operator):
    plant(monkeypatch, layer, factor=0.85)
    found = local_device.load(saved(tflite_models.classifier("int8"))).verify()
    assert (found.layer.name, found.layer.operator) == (layer, operator)


@pytest.mark.long
def test_a_fault_that_needs_fusion_is_given_its_span(local_device, chain, monkeypatch):
    files = plant(monkeypatch, "tanh9", fused_with="tanh8")
    found = local_device.load(chain(16)).verify(X)
    assert [layer.name for layer in found.span] == ["tanh8", "dense9", "tanh9"] and found.layer == found.span[-1]
    assert len(set(files)) <= 2 * math.log2(32) + 2


@pytest.mark.long
def test_a_layer_that_prepares_weights_is_named_itself(local_device, written, monkeypatch):
    path = written("""g (float[2] x) => (float[2] y) <int8[2] q = {3, -5}, float scale = {0.5}> {
        [weights] w = DequantizeLinear(q, scale)
        [product] y = Mul(x, w) }""")
    plant(monkeypatch, "weights")
    assert local_device.load(path).verify().layer.name == "weights"


@pytest.mark.long
def test_sizes_and_branches_can_be_cut_through(local_device, written, monkeypatch):
    path = written("""g (float[n, 6] x) => (float[n, 2, 3] y) <int64[2] rest = {2, 3}> {
        rows = Shape<end = 1>(x)
        size = Concat<axis = 0>(rows, rest)
        [aside] other = Exp(x)
        [wrong] folded = Reshape(x, size)
        more = Reshape(other, size)
        y = Add(folded, more) }""")
    plant(monkeypatch, "wrong")
    assert [layer.name for layer in local_device.load(path).verify(dims={"n": 3}).span] == ["wrong"]


@pytest.mark.long
def test_rounding_that_a_later_layer_magnifies_is_no_fault(local_device, written):
    path = written("""g (float[4096] x) => (float[4096] y) <float big = {1e6}> {
        a = Tanh(x)
        b = Mul(a, big)
        c = Floor(b)
        y = Sub(b, c) }""")
    found = local_device.load(path).verify()
    assert found.passed and found.outputs[0].largest_error > 0.01 and "rounding" in found.note
    strict = json.loads(cli("verify", path, "--atol=0.001", "--json", status=1).stdout)["devices"][0]
    assert strict["layer"] is None and "No layer is wrong" in strict["note"]


@pytest.mark.long
def test_rounding_that_adds_up_in_a_long_loop_is_no_fault(local_device, written, monkeypatch):
    path = written("""g (float[4] x) => (float[4] y) <int64 steps = {4096}, bool go = {1}> {
        [loop] y = Loop(steps, go, x) <body = body (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
            d = Identity(c)
            w = Sin(v) }> }""")
    model = local_device.load(path)
    model.run(FOUR)
    assert model.verify()
    plant(monkeypatch, "loop", factor=1.03)
    assert local_device.load(path).verify().layer.name == "loop"


@pytest.mark.long
def test_float_layers_with_8_bit_weights_only_drift(local_device, recwarn):
    writer, random = tflite_models.Writer(), np.random.default_rng(0)
    weights = writer.tensor("w", [16, 64], "int8", 0.01, data=random.integers(-127, 128, (16, 64)))
    x, y = writer.tensor("x", [1, 64]), writer.tensor("y", [1, 16])
    writer.operator("FULLY_CONNECTED", [x, weights, -1], [y], "FullyConnected")
    model = local_device.load(saved(writer.end_graph([x], [y]).content()), kernels="iree")
    found = model.verify()
    model.run(random.standard_normal((1, 64), np.float32))
    assert found.passed and found.outputs[0].snr_db < 60 and not recwarn


@pytest.mark.long
def test_seeded_inputs_reach_a_whole_table_and_both_signs(local_device, written, monkeypatch):
    path = written("""g (int64[64] ids, float[64] x) => (float[64] y) <float[5] table = {0, 0, 0, 0, 1}> {
        rows = Gather(table, ids)
        negative = Neg(x)
        below = Relu(negative)
        [wrong] y = Mul(rows, below) }""")
    plant(monkeypatch, "wrong")
    assert local_device.load(path).verify().layer.name == "wrong"


@pytest.mark.long
def test_mlir_has_the_weaker_check_and_source_lines(local_device):
    Path("net.mlir").write_text(MATMULS)
    sound, wrong = (local_device.load("net.mlir", compile_flags=flags).verify() for flags in ([], BF16_FLAGS))
    assert sound.passed and "weaker check" in sound.note
    assert (wrong.passed, wrong.layer.name, wrong.layer.operator) == (False, "net.mlir:3", "stablehlo.dot")


@pytest.mark.long
def test_state_raises_no_alarm_and_is_left_alone(local_device):
    model = local_device.load(BASICS)
    model.run(function="tick")
    assert model.verify(function="tick") and model.run(function="tick").outputs == [2]


def test_a_compiled_module_has_no_reference(local_device):
    name = saved(compiled(BASICS, local_device.info), "basics.vmfb")
    assert local_device.load(name).verify(FOUR, FOUR, function="mul").passed is None
    assert "no reference" in cli("verify", name, "--function=mul", status=2).stdout


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (bfloat16[2] x) => (bfloat16[2] y) { y = Mul(x, x) }", "onnxruntime cannot run the model"),
        ("g (float[2] x) => (float[2] y) { y = RandomUniformLike(x) }", "RandomUniformLike"),
        ("g (float[2] x) => (float[2] y) { z = Sub(x, x) y = Log(z) }", "not finite"),
    ],
)
def test_what_cannot_be_compared_is_not_verified(written, text, reason):
    report = json.loads(cli("verify", written(text), "--json", status=2).stdout)
    assert report["passed"] is report["devices"][0]["passed"] is None and reason in report["devices"][0]["note"]


def test_a_reference_that_dies_is_no_pass(local_device, chain, monkeypatch):
    Path("onnxruntime.py").write_text("import os; os.abort()")
    model = local_device.load(chain())
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    found = model.verify(X)
    assert found.passed is None and "died" in found.note
    assert not [child for child in psutil.Process().children() if "verification.serve" in " ".join(child.cmdline())]


def test_a_source_that_changed_after_loading_is_not_the_reference(local_device, chain):
    model = local_device.load(chain(1))
    chain(2)
    assert model.verify(X).passed is None


def test_bad_inputs_are_refused(local_device, chain):
    model = local_device.load(chain())
    with pytest.raises(boardrun.InputError, match="float32"):
        model.verify(X.astype(float))
    with pytest.raises(boardrun.InputError, match="batch"):
        model.verify(dims={"btach": 2})


@pytest.mark.long
def test_given_tolerances_replace_the_defaults(chain):
    flags = [f"--compile-flag={flag}" for flag in BF16_FLAGS]
    assert "dense0 (MatMul), also on local" in cli("verify", chain(), *flags, status=1).stdout
    assert "passed" in cli("verify", chain(), *flags, "--atol=2").stdout


@pytest.mark.long
def test_a_fault_of_one_core_and_its_reproducer(chain, monkeypatch):
    require_core_emulators()
    plant(monkeypatch, "dense1", arch="riscv")
    arguments = ["verify", chain(), "-d", "local", "-d", "qemu:riscv64", "--json", "--reproducer=bug"]
    report = json.loads(cli(*arguments, status=1).stdout)
    local, core = report["devices"]
    assert (report["passed"], local["passed"], local["reproducer"], core["also_on_local"]) == (False, True, None, False)
    assert core["layer"] == {"name": "dense1", "operator": "MatMul"}
    assert "-d qemu:riscv64" in Path(core["reproducer"], "reproduce.sh").read_text()


@pytest.mark.long
def test_a_reproducer_shows_the_fault_from_anywhere_until_it_is_mended(chain, tmp_path):
    Path("my flags.txt").write_text("\n".join(BF16_FLAGS))
    cli("verify", chain(name="a $(b)\n.onnx"), "--compile-flag=@my flags.txt", "--reproducer=bug", status=1)
    (tmp_path / "my flags.txt").unlink()
    script = Path("bug").rename(tmp_path / "sent") / "reproduce.sh"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run([script], cwd="/", env=environment, capture_output=True, text=True)
    assert (done.returncode, "MISMATCH" in done.stdout) == (1, True), done.stderr
    script.write_text(re.sub(r" --compile-flag=\S+", "", script.read_text()))
    assert subprocess.run([script], env=environment).returncode == 0


def test_a_reproducer_overwrites_nothing_of_the_users(chain):
    assert "other files" in cli("verify", chain(), "--reproducer=.", status=2).stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the fault is in onnxruntime's x86 kernels")
def test_the_references_integer_products_are_exact_on_a_cpu_without_vnni(written):
    path = written(f"""g (uint8[1, 64] x) => (int32[1, 1] y) <int8[64, 1] w = {{{", ".join(["127"] * 64)}}}> {{
        y = MatMulInteger(x, w) }}""")
    program = f"""import numpy
from boardrun.formats.onnx.reference import Framework
x, reference = numpy.full((1, 64), 255, "u1"), Framework({str(path)!r}, "g")
print(reference.run(reference.graph.whole, [[x]], "")[0][0].item())"""
    command = [require_program("qemu-x86_64"), "-cpu", "Haswell", sys.executable, "-c", program]
    assert int(subprocess.check_output(command, stderr=subprocess.DEVNULL)) == 255 * 127 * 64


@pytest.mark.long
@pytest.mark.parametrize("mask", ["-1e4", "-1e9"])
@pytest.mark.parametrize("last", ["Identity", "Softmax"])
def test_a_mask_of_huge_values_hides_no_fault(local_device, written, monkeypatch, mask, last):
    path = written(f"""g (float[8, 8] x) => (float[8, 8] y) <float[8] mask = {{0, 0, {", ".join([mask] * 6)}}}> {{
        [wrong] masked = Add(x, mask)
        y = {last}(masked) }}""")
    assert local_device.load(path).verify()
    plant(monkeypatch, "wrong", factor=[1.02] * 2 + [1] * 6)
    assert local_device.load(path).verify().layer.name == "wrong"


@pytest.mark.long
def test_a_plain_integer_after_quantized_layers_must_be_exact(local_device, written, monkeypatch):
    path = written("""g (float[64] x) => (uint8[64] y) <float scale = {0.05}, int8 zero = {0}, float limit = {0.51}> {
        q = QuantizeLinear(x, scale, zero)
        [wrong] d = DequantizeLinear(q, scale, zero)
        above = Greater(d, limit)
        y = Cast<to = 2>(above) }""")
    plant(monkeypatch, "wrong", factor=-1)
    assert local_device.load(path).verify().layer.name == "wrong"


def test_outputs_without_a_number_verify_nothing(local_device, chain):
    model = local_device.load(chain())
    for found in model.verify(dims={"batch": 0}), model.verify(X * np.nan):
        assert found.passed is None and "No number" in found.note


@pytest.mark.long
def test_seeded_inputs_try_an_odd_size(local_device, written, monkeypatch):
    path = written("""g (float[1, n] x) => (float[1, n] y) <int64 two = {2}> {
        size = Size(x)
        rest = Mod(size, two)
        odd = Cast<to = 1>(rest)
        [wrong] y = Mul(x, odd) }""")
    plant(monkeypatch, "wrong")
    assert "sizes of 29" in local_device.load(path).verify().note


@pytest.mark.long
def test_a_reproducer_keeps_nothing_of_an_earlier_one(chain):
    Path("spec.mlir").write_text("""module attributes {transform.with_named_sequence} {
      transform.named_sequence @__kernel_config(%op: !transform.any_op {transform.readonly}) -> !transform.any_op
          attributes {iree_codegen.tuning_spec_entrypoint} { transform.yield %op : !transform.any_op }
    }""")
    Path("flags.txt").write_text("\n".join([*BF16_FLAGS, "--iree-codegen-tuning-spec-path=spec.mlir"]))
    cli("verify", chain(), "--compile-flag=@flags.txt", "--reproducer=bug", status=1)
    assert Path("bug/flag0.mlir").exists()
    Path("bug/notes.txt").touch()
    cli("verify", chain(), *(f"--compile-flag={flag}" for flag in BF16_FLAGS), "--reproducer=bug", status=1)
    assert sorted(os.listdir("bug")) == ["expected.npy", "input0.npy", "model.onnx", "notes.txt", "reproduce.sh"]
