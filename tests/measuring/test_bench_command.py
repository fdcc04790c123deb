"""`boardrun bench`, against real agents and an emulated core."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from boardrun.results.bench_results import Results, results_blocks
from boardrun.results.bench_tables import histogram
from boardrun.results.results_file import read_results
from boardrun.results.tables import as_text
from support import REPOSITORY, require_program, wait_until
from support.agents import running_agent
from support.commands import cli
from support.modules import BASICS
from support.results import made_case

SIMPLE_MUL = REPOSITORY / "examples/simple_mul.mlir"
NO_SUCH_DEVICE = "qemu:no-such-machine"
SQUARES = """
func.func @main(%x: tensor<SIZExf32>) -> tensor<SIZExf32> {
  %0 = arith.mulf %x, %x : tensor<SIZExf32>
  return %0 : tensor<SIZExf32>
}
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def address(agent, monkeypatch):
    monkeypatch.setenv("BOARDRUN_TOKEN", agent.token)
    return agent.address


@pytest.mark.slow
def test_flags_reach_the_device_and_json_is_the_saved_format(agent, address):
    Path("net.mlir").write_text(SQUARES.replace("SIZE", "?"))
    shape = {"shape": ["batch"], "dtype": "float32"}
    function = {"inputs": [{"name": "x", **shape}], "outputs": [{"name": "y", **shape}]}
    Path("net.json").write_text(json.dumps({"functions": {"main": function}}))
    core = min(os.sched_getaffinity(0))
    flags = f"--runs=3 --warmup=0 --max-seconds=60 --cooldown=0.001 --cold --cpus={core} --dims=batch=5 --timeout=60"
    printed = cli("bench", "net.mlir", "-d", address, "--signature=net.json", *flags.split(), "--json", "--save=r.json")
    saved = Path("r.json").read_text()
    assert json.loads(printed.stdout) == json.loads(saved) and agent.token not in saved
    (case,) = read_results(Path("r.json"))
    found = case.benchmark.conditions
    assert (case.key, len(case.benchmark.samples)) == (("net.mlir", "main", address, "default"), 3)
    assert (found.inputs, found.cpus, found.cold, found.cooldown) == (("float32[5]",), (core,), True, 0.001)


@pytest.mark.slow
def test_one_failure_keeps_the_other_results_and_an_earlier_file(address, tmp_path_factory):
    with running_agent(tmp_path_factory.mktemp("other")) as other:  # which has another token
        result = cli("bench", SIMPLE_MUL, "-d", other.address, "-d", address, "--runs=5", "--save=r.json", status=3)
        saved = Path("r.json").read_bytes()
        again = cli("bench", SIMPLE_MUL, "-d", other.address, "-d", address, "--runs=4", "--save=r.json", status=3)
    assert "r.json was not written" in again.stderr and Path("r.json").read_bytes() == saved
    assert f"error: {other.address}: " in result.stderr
    assert all(words in result.stdout for words in ("p99", "|#", "load time", "first call", "peak memory"))
    failed, passed = read_results(Path("r.json"))
    assert (failed.status, failed.function, len(passed.benchmark.samples)) == ("error", "simple_mul", 5)


def test_a_run_without_results_keeps_the_earlier_file():
    earlier = '{"format_version": 1, "cases": []}'
    Path("r.json").write_text(earlier)
    assert "unknown emulator" in cli("bench", SIMPLE_MUL, "-d", NO_SUCH_DEVICE, "--save=r.json", status=2).stderr
    assert Path("r.json").read_text() == earlier


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (f"--device={NO_SUCH_DEVICE}/", "expected each device once"),
        ("--device=local?token=secret", "a token does not belong in an address"),
        ("--save=missing/r.json", "not a writable folder"),
        ("--save=net.mlir", "would overwrite net.mlir, which this command reads"),
        ("--cpus=3-1", "rising ranges"),
        ("--cpus=0-99999999999", "rising ranges"),
        ("--dims=batch", "expected NAME=SIZE"),
        ("--max-seconds=nan", "finite"),
    ],
)
def test_bad_usage_is_refused_before_connecting(argument, message):
    Path("net.mlir").touch()
    result = cli("bench", "net.mlir", "-d", NO_SUCH_DEVICE, argument, status=2)
    assert message in result.stderr and "secret" not in result.output


@pytest.mark.slow
def test_ctrl_c_frees_every_device(agent, address):
    command = [Path(sys.executable).with_name("boardrun"), "bench", BASICS, "-d", address, "-d", "local"]
    with subprocess.Popen([*command, "--function=spin", "--input=1xi32=1000000000", "--save=r.json"]) as process:
        try:
            wait_until(lambda: any(worker.cpu_times().user > 0.5 for worker in agent.workers()), 120)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
    agent.connect(wait=30).close()
    assert not os.listdir()


@pytest.mark.slow
def test_compare_catches_one_percent_on_an_emulated_core():
    require_program("qemu-system-riscv64")
    for name, turns in (("old", 200), ("new", 201)):  # the cost grows with the square
        arguments = ["--function=spin", f"--input=1xi32={turns}", "--runs=3", "--threshold=0.5", f"--save={name}.json"]
        cli("bench", BASICS, "-d", "qemu:riscv64", *arguments)
    (case,) = json.loads(cli("compare", "old.json", "new.json", "--json", status=1).stdout)["cases"]
    assert case["change_percent"] == pytest.approx(1, abs=0.2)
    cli("compare", "old.json", "new.json", "--threshold=2")


@pytest.mark.slow
@pytest.mark.long
def test_other_shapes_are_refused():
    require_program("qemu-system-riscv64")
    for name, size in (("old", 64), ("new", 32)):
        Path("net.mlir").write_text(SQUARES.replace("SIZE", str(size)))
        cli("bench", "net.mlir", "-d", "qemu:riscv64", "--runs=1", f"--save={name}.json")
    result = cli("compare", "old.json", "new.json", status=2)
    assert "inputs changed from (float32[64]) to (float32[32])" in result.stderr and "improvement" not in result.output


def test_saving_never_replaces_another_kind_of_file():
    Path("net.mlir").touch()
    Path("other.onnx").write_text("a model")
    assert "a model" in cli("bench", "net.mlir", "-d", NO_SUCH_DEVICE, "--save=other.onnx", status=2).stderr


def test_estimates_are_marked_and_an_emulators_times_left_out():
    cases = (made_case([1000], source="estimated"), made_case([7], source="emulated", emulated=True, usecs=4321))
    printed = as_text(results_blocks(Results(cases)))
    assert printed.isascii() and "~1,000" in printed and "4,321" not in printed


def test_an_outlier_has_a_row_of_its_own():
    rows = [line.replace("#", "").split() for line in histogram([10, 10, 10, 12, 12, 900], "{:g}".format)]
    assert rows == [["10", "|", "3"], ["11", "|", "2"], [">", "12", "|", "1"]]
