"""`bench` with several models, devices and variants, from Python and from the command."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import boardrun
from boardrun.client.device import session_of
from support import require_core_emulators
from support.commands import cli
from support.modules import FOUR, SQUARE
from support.results import made_case

NO_SUCH_DEVICE = "qemu:no-such-machine"
EXACT = {"source": "emulated", "scope": "kernels", "emulated": True, "bare_metal": True}
ANY_SIZE = """
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = arith.mulf %x, %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.long
def test_a_variant_costs_what_its_own_module_does_and_a_failure_loses_no_other():
    require_core_emulators()
    Path("net.mlir").write_text(ANY_SIZE)
    x = np.arange(64, dtype=np.float32)
    variants = {"any size": {"dynamic": True}, "broken": {"compile_flags": ["--no-such-flag"]}}
    with boardrun.connect("qemu:riscv32") as device:
        results = boardrun.bench("net.mlir", [device, NO_SUCH_DEVICE], variants, inputs=x, runs=1, save="r.json")
        fixed = device.load("net.mlir", dims={"input0.0": 64}).run(x).cycles
        dynamic = device.load("net.mlir", dynamic=True).run(x).cycles
    on_core = [case for case in results.cases if case.device == "qemu:riscv32"]
    assert [case.benchmark and case.benchmark.median.cycles for case in on_core] == [fixed, dynamic, None]
    assert [case.status for case in results.cases] == ["passed", "error"] * 2 + ["error"] * 2
    assert not results and set(results.errors) == {NO_SUCH_DEVICE, "net.mlir on qemu:riscv32, variant broken"}
    ratio = results.ratios[on_core[1].key]
    assert ratio.value == pytest.approx(dynamic / fixed) and ratio.interval == (ratio.value, ratio.value)
    assert words(str(results))[1:4] == [
        f"net.mlir default {fixed:,} error",
        f"net.mlir any size {dynamic:,} {ratio} error -",
        "net.mlir broken error - error -",
    ]
    assert "emulated: one for each instruction" in str(results)
    assert boardrun.Results.read("r.json") == results


def test_the_command_keeps_models_of_one_name_and_their_variants_apart():
    for folder in ("a", "b"):
        Path(folder).mkdir()
        shutil.copy(SQUARE, f"{folder}/net.mlir")
    arguments = ["a/net.mlir", "b/net.mlir", "--variant", "plain=--kernels iree", "--runs=1", "--warmup=0", "--json"]
    cases = json.loads(cli("bench", *arguments).stdout)["cases"]
    assert [(case["name"], case["variant"], case["benchmark"]["conditions"]["kernels"]) for case in cases] == [
        ("a/net.mlir", "default", "auto"),
        ("a/net.mlir", "plain", "iree"),
        ("b/net.mlir", "default", "auto"),
        ("b/net.mlir", "plain", "iree"),
    ]


def test_a_compiled_model_is_measured_as_it_is(local_device):
    compiled = boardrun.compile(SQUARE, local_device)
    np.save("x.npy", FOUR)
    results = boardrun.bench([compiled, compiled], local_device, inputs="@x.npy", runs=1, warmup=0)
    assert results.passed and [case.name for case in results.cases] == ["square.mlir", "square.mlir #2"]
    assert results.cases[0].benchmark.conditions.module_sha256 == compiled.sha256
    with pytest.raises(boardrun.InputError, match=r"would overwrite .*x\.npy"):
        results.save("x.npy")
    with pytest.raises(boardrun.InputError, match="can have no variants"):
        boardrun.bench(compiled, local_device, {"plain": {"kernels": "iree"}})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--variant=framework=--dynamic"], "is reserved"),
        (["--variant=default=--dynamic"], "is always measured"),
        (["--variant=plain"], "expected NAME=OPTIONS"),
        (["--variant==--dynamic"], "expected a name"),
        (["--variant=a=", "--variant=a=--dynamic"], "each name once"),
        (["--variant=a=--threads 2"], "A variant takes --signature"),
        (["--variant=a=--kernels best"], "'best' is not one of"),
        (["--variant=a=--dims 'x"], "No closing quotation"),
        (["--variant=a=--compiler ./missing"], "variant a: compiler: expected"),
        (["--variant=a=--compile-flag=@flags.txt", "--save=flags.txt"], "which this command reads"),
        ([SQUARE], "each model once"),
    ],
)
def test_bad_usage_is_refused_before_connecting(arguments, message):
    Path("flags.txt").touch()
    assert message in cli("bench", SQUARE, "-d", NO_SUCH_DEVICE, *arguments, status=2).stderr


@pytest.mark.parametrize(
    "keywords",
    [{"runs": 0}, {"max_seconds": -1}, {"cpus": 3}, {"inputs": [FOUR, "4xf32=1"]}, {"variants": {"a": {"threads": 2}}}],
)
def test_python_refuses_bad_arguments_before_connecting(keywords):
    with pytest.raises(boardrun.InputError, match=r"^(runs|max_seconds|cpus|inputs|variant a): expected"):
        boardrun.bench(SQUARE, NO_SUCH_DEVICE, **keywords)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"scope": "call"}, "cycle_scope changed"), ({"inputs": ("float32[8]",)}, "inputs changed")],
)
def test_unlike_counts_get_no_ratio(change, reason):
    results = boardrun.Results((made_case([100], **EXACT), replace(made_case([300], **EXACT | change), variant="v")))
    (ratio,) = results.ratios.values()
    assert ratio.value is None and "3.00x" not in str(results) and reason in str(results)


def test_a_ratio_from_too_few_runs_says_so():
    results = boardrun.Results((made_case([100]), replace(made_case([300]), variant="v")))
    assert "3.00x (noise unknown)" in str(results)


def test_a_missing_model_is_a_bad_argument():
    with pytest.raises(boardrun.InputError, match="there is none at missing"):
        boardrun.bench([SQUARE, "missing.onnx"], NO_SUCH_DEVICE)


@pytest.mark.parametrize(("digest", "is_same"), [("ab" * 32, True), ("cd" * 32, False)])
def test_a_variant_whose_options_changed_nothing_says_so(digest, is_same):
    variant = replace(made_case([103] * 4, module_sha256=digest), variant="v")
    text = str(boardrun.Results((made_case([100] * 4), variant)))
    assert "1.030x" in text and ("changed nothing" in text) == is_same


@pytest.mark.parametrize("usecs", [None, 4321.0])  # as it is measured now, and as earlier releases saved it
def test_an_emulator_without_cycles_has_no_figure(usecs, tmp_path):
    case = made_case([None] * 4, source="unavailable", emulated=True, usecs=usecs)
    results = boardrun.Results((case, replace(case, name="other.onnx")))
    assert "an emulator has no times" in str(results)
    assert "4,321" not in str(results) + str(boardrun.Results((case,)))
    results.save(tmp_path / "results.json")
    compared = boardrun.compare(tmp_path / "results.json", tmp_path / "results.json")
    assert [(each.verdict, each.new) for each in compared.cases] == [("no verdict", None)] * 2


def test_the_pytest_fixture_hears_of_a_benchmark_from_fresh_loads(local_device, monkeypatch):
    heard = []
    monkeypatch.setattr(session_of(local_device), "observer", lambda *news: heard.append(news[-1]))
    (case,) = boardrun.bench(SQUARE, local_device, runs=2, warmup=0).cases
    assert heard == [case.benchmark] and case.benchmark.loads == (1, 1)
