"""`boardrun suite`"""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest

from boardrun.compiler import subprocesses
from boardrun.lab import recovery
from boardrun.lab.suite_file import read_suite
from support import require_core_emulators, wait_until
from support.commands import BOARDRUN, cli
from support.modules import BASICS, FOUR, SQUARE
from support.shelf import OUT, SUITE, read_cases, run, shelf, spinning, square, write_suite

pytestmark = pytest.mark.slow


def test_cases_times_devices(boards):
    Path("données").mkdir()
    np.savez("données/io.npz", x=FOUR, y=FOUR**2)
    shutil.copy(SQUARE, "données/a model.mlir")
    cases = [
        square("<b>files</b>", model="a model.mlir", inputs=["@io.npz:x"], expected_outputs=["@io.npz:y"]),
        square("wrong\x01", expected_outputs=["4xf32=8"]),
        square("close enough", expected_outputs=["4xf32=8"], atol=1.5, benchmark=True),
        {"name": "crash", "model": BASICS, "function": "gather", "inputs": ["4xf32=1", "1xi32=536883257"]},
        spinning("endless", 2**30, timeout=0.2),
        square("bad input", inputs=["3xf32=1"]),
        {"name": "made-up inputs", "model": SQUARE},
    ]
    suite = write_suite(Path("données/suite.toml"), cases, devices=["board0", "tag:shelf"])
    suite.write_text(suite.read_text(), encoding="utf-8-sig", newline="\r\n")
    printed = run(suite=suite, status=1)

    found = read_cases(OUT)
    assert [(case["name"], case["device"]) for case in found] == [
        (case["name"], device) for case in cases for device in ("board0", "tag:shelf")
    ]
    statuses = ["passed", "failed", "passed", "failed", "failed", "error", "passed"]
    assert [case["status"] for case in found[::2]] == [case["status"] for case in found[1::2]] == statuses
    for case, words in zip(
        found[2::2], ["expected 8, got 9", "", "SIGSEGV", "0.2 s", "float32[3]", "no output was"], strict=True
    ):
        assert words in case["message"]
    assert (len(found[0]["benchmark"]["samples"]), len(found[4]["benchmark"]["samples"]) >= 10) == (1, True)
    assert "6 passed, 6 failed, 2 ended in an error" in printed.stdout
    assert "[14/14]" in printed.stderr
    assert len(ElementTree.parse(OUT / "junit.xml").findall(".//testcase")) == 14
    assert sum(board.log.count("SIGSEGV") for board in boards) == 2  # a crash is not retried
    cli("compare", OUT / "results.json", OUT / "results.json", "--no-strict")


def test_a_reference_and_a_baseline_on_an_emulated_core(boards):
    require_core_emulators()
    settings = {"devices": ["qemu:riscv64"], "reference": "board0"}
    write_suite(SUITE, [spinning("spin", 100), {"name": "square", "model": SQUARE}], **settings)
    run()
    assert [case["message"] for case in read_cases(OUT)] == ["", ""]
    shutil.copy(OUT / "results.json", "baseline.json")
    write_suite(SUITE, [spinning("spin", 102), spinning("new", 1)], baseline="baseline.json", **settings)
    for arguments in ([], ["--resume"]):
        printed = run(*arguments, status=1)
        assert "cycles rose by 4.0%" in printed.stderr
        assert "1 not in the baseline; 1 only in the baseline" in printed.stdout


def test_a_reference_finds_a_wrong_output(boards):
    """A float that is too large for an integer becomes the lowest one on x86, and the highest on RISC-V."""
    require_core_emulators()
    if boards[0].info().arch != "x86_64":
        pytest.skip("this machine converts as RISC-V does")
    Path("cast.mlir").write_text("""
        func.func @main(%x: tensor<4xf32>) -> tensor<4xi32> {
          %y = arith.fptosi %x : tensor<4xf32> to tensor<4xi32>
          return %y : tensor<4xi32>
        }""")
    case = {"name": "huge", "model": "cast.mlir", "inputs": ["4xf32=1e10"]}
    write_suite(SUITE, [case], devices=["board0", "qemu:riscv64"], reference="board0")
    assert "expected -2147483648, got 2147483647" in run(status=1).stderr
    assert [case["status"] for case in read_cases(OUT)] == ["passed", "failed"]


def test_a_model_is_compiled_once_for_boards_of_one_kind(boards, tmp_path, monkeypatch):
    def compiler_starts(cases, devices):
        with mock.patch.object(subprocesses, "Helper", wraps=subprocesses.Helper) as helper:
            monkeypatch.setenv("BOARDRUN_CACHE", str(tmp_path / f"cache{len(devices)}"))
            write_suite(SUITE, cases, devices=devices)
            run()
        return helper.call_count

    once = compiler_starts([square("a")], ["board0"])
    assert compiler_starts([square("a"), square("b")], ["board0", "board1"]) == once > 0


def test_a_board_that_dies_costs_only_its_own_cases(tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "REBOOT_SECONDS", 1)
    monkeypatch.chdir(tmp_path)
    write_suite(SUITE, [spinning(f"case{n}", 5000) for n in range(8)], devices=["tag:shelf", "board0"])
    with shelf(tmp_path, 2) as (doomed, _), ThreadPoolExecutor() as threads:
        running = threads.submit(run, status=3)
        wait_until(lambda: doomed.log.count("loaded") >= 2, 60)
        doomed.process.kill()
        assert "giving up on board0" in running.result().stderr
    shared, own = read_cases(OUT)[::2], read_cases(OUT)[1::2]
    assert [(case["status"], case["ran_on"]) for case in shared] == [("passed", "board1")] * 8
    assert (own[0]["status"], own[-1]["status"]) == ("passed", "error")
    assert "no board is left" in own[-1]["message"]
    assert [each["state"] for each in json.loads((OUT / "results.json").read_text())["boards"]] == ["lost"]


def test_a_board_with_a_bad_disk_costs_no_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_suite(SUITE, [square(f"case{n}") for n in range(12)], devices=["tag:shelf"])
    with shelf(tmp_path, 2) as (sick, _):
        (sick.folder / "store").rmdir()
        (sick.folder / "store").touch()
        run()
    assert {case["ran_on"] for case in read_cases(OUT)} == {"board1"}


def test_resume_notices_a_board_that_moved_and_a_file_that_changed_meanwhile(boards):
    np.save("x.npy", FOUR)
    suite = read_suite(write_suite(SUITE, [square("a", inputs=["@x.npy"])], devices=["tag:shelf"]))
    first, second = (suite.fingerprint(suite.cases[0], board) for board in suite.boards["tag:shelf"])
    np.save("x.npy", FOUR[:3])
    assert "" != first != second
    assert suite.fingerprint(suite.cases[0], suite.boards["tag:shelf"][0]) == ""


def test_a_busy_board_holds_no_case_back(boards):
    write_suite(SUITE, [square(f"case{n}") for n in range(3)], devices=["tag:shelf"])
    with boards[0].connect():
        run()
        assert {case["ran_on"] for case in read_cases(OUT)} == {"board1"}
        wait_until(lambda: boards[0].info().waiting == 0)
        write_suite(SUITE, [square("only")], devices=["board0"])
        assert "held by" in run("--wait=0.1", status=3).stderr


def test_resume_after_a_kill_runs_what_is_missing_or_changed(boards):
    def loads():
        return boards[0].log.count("loaded")

    np.save("x.npy", FOUR)
    cases = [square("kept"), square("failed", expected_outputs=["4xf32=0"]), square("changed", inputs=["@x.npy"])]
    write_suite(SUITE, [*cases, spinning("cut short", 2**30)], devices=["board0"])
    command = [BOARDRUN, "suite", SUITE, "--out", OUT]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("[3/4]"))
        refusal = run(status=2).stderr
        process.kill()
    assert "another suite is writing" in refusal
    with (OUT / "finished.jsonl").open("a") as journal:
        journal.write('{"format_version": 1, "case": {"na')
    wait_until(lambda: not boards[0].info().holder)

    np.save("x.npy", np.full(4, 3, np.float32))
    write_suite(SUITE, [*cases, spinning("cut short", 2)], devices=["board0"])
    before = loads()
    run("--resume", status=1)
    assert loads() - before == 2
    assert [case["status"] for case in read_cases(OUT)] == ["passed", "failed", "passed", "passed"]
    assert len([json.loads(line) for line in (OUT / "finished.jsonl").read_text().splitlines()]) == 4


@pytest.mark.parametrize(
    ("cases", "settings", "message"),
    [
        ([square("a"), square("a")], {}, 'each case\'s name once, got "a" 2 times'),
        ([square("a", model="absent.onnx")], {}, "cases[0].model: expected a readable file"),
        ([square("a", inputs=["@absent.npy"])], {}, "cases[0].inputs: expected a readable file"),
        ([square("a", expected_output=[])], {}, 'did you mean "expected_outputs"'),
        ([square("a", atol=-1)], {}, "cases[0].atol: expected greater than or equal to 0"),
        ([square("a")], {"devices": ["board7"]}, "has board0, board1"),
        ([square("a")], {"baseline": "absent.json"}, "absent.json: cannot read it"),
        ([square("a")], {"baseline": "out/results.json"}, "this run would overwrite"),
    ],
)
def test_mistakes_are_found_before_anything_runs(boards, cases, settings, message):
    write_suite(SUITE, cases, **{"devices": ["board0"]} | settings)
    assert message in run(status=2).stderr
    assert not OUT.exists()
