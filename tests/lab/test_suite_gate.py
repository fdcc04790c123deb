"""A suite passes only what it could judge, and loses none of the files in its folder."""

import json
import shutil
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from boardrun.lab import html_report, suite_file
from support.commands import BOARDRUN, cli
from support.modules import BASICS
from support.shelf import OUT, SUITE, read_cases, run, spinning, square, write_suite

pytestmark = pytest.mark.slow
ON_A_BOARD = {"devices": ["board0"]}
# Noise cannot reach this threshold, so only a lack of samples can leave a case without a verdict.
AGAINST_THE_BASELINE = ON_A_BOARD | {"baseline": "baseline.json", "threshold": 1e9}
BENCHMARKS = "\n[defaults]\nbenchmark = {runs = 4}"
WRONG = square("wrong", expected_outputs=["4xf32=8"])


def make_baseline(cases, defaults=""):
    write_suite(SUITE, cases, **ON_A_BOARD)
    SUITE.write_text(SUITE.read_text() + defaults)
    run()
    shutil.copy(OUT / "results.json", "baseline.json")


def write_later_suite(cases, defaults=""):
    write_suite(SUITE, cases, **AGAINST_THE_BASELINE)
    SUITE.write_text(SUITE.read_text() + defaults)


def files_in_out():
    """The journal is left out, since it is the progress of the latest run."""
    paths = (path for path in OUT.rglob("*") if path.is_file() and path.name not in ("finished.jsonl", ".lock"))
    return {path: path.read_bytes() for path in paths}


def test_a_case_that_could_not_be_judged_fails(boards):
    make_baseline([square("one call")])
    write_later_suite([square("one call")])
    printed = run(status=1)
    assert "0 passed, 1 failed" in printed.stdout and "could not be judged against the baseline" in printed.stderr
    assert ElementTree.parse(OUT / "junit.xml").getroot().get("failures") == "1"
    assert "1 passed, 0 failed" in run("--no-strict").stdout


def test_compare_goes_by_the_threshold_of_the_suite(boards):
    def threshold_of_compare():
        printed = cli("compare", OUT / "results.json", OUT / "results.json", "--json", "--no-strict")
        return json.loads(printed.stdout)["threshold"]

    for threshold in (50, 0.5):
        write_suite(SUITE, [square("only")], threshold=threshold, **ON_A_BOARD)
        run("--resume")
        assert threshold_of_compare() == threshold


def test_a_removed_case_fails_and_a_new_one_does_not(boards):
    make_baseline([square("kept"), square("dropped")], BENCHMARKS)
    write_later_suite([square("kept"), square("new")], BENCHMARKS)
    assert "MISSING dropped on board0" in run(status=1).stderr
    assert ElementTree.parse(OUT / "junit.xml").find(".//testcase[failure]").get("name") == "dropped"
    assert "dropped on board0 is in the baseline" in (OUT / "report.html").read_text()
    run("--resume", "--no-strict")
    run("--resume", "--case=new")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"inputs": ["2xf32=1"] * 2}, "inputs changed from (float32[4], float32[4]) to (float32[2], float32[2])"),
        ({"function": "spin", "inputs": ["1xi32=1"]}, "function changed from mul to spin"),
    ],
)
def test_an_unlike_case_is_refused(boards, change, reason):
    case = {"name": "net", "model": BASICS, "function": "mul", "inputs": ["4xf32=1"] * 2}
    make_baseline([case], BENCHMARKS)
    write_later_suite([case | change], BENCHMARKS)
    assert reason in run(status=2).stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.long)])
def test_an_interrupted_suite_leaves_the_earlier_files(boards, how):
    write_suite(SUITE, [WRONG], devices=["local"])
    run(status=1)
    before = files_in_out()
    write_suite(SUITE, [WRONG | {"inputs": ["4xf32=5"]}, spinning("endless", 2**30)], devices=["local"])
    with subprocess.Popen([BOARDRUN, "suite", SUITE, "--out", OUT], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("[1/2]"))
        process.send_signal(how)
        process.communicate()
    assert before.items() <= files_in_out().items()


def test_a_suite_without_a_result_leaves_the_earlier_files(boards):
    make_baseline([square("a")])
    before = files_in_out()
    with boards[0].connect():
        assert "the earlier reports in out stay as they were" in run("--wait=0", status=3).stdout
    assert before.items() <= files_in_out().items()


def test_the_reports_are_replaced_together_or_not_at_all(boards, monkeypatch):
    def write_to_a_full_disk(*_):
        Path("/dev/full").write_text("report")

    make_baseline([square("a")])
    before = files_in_out()
    monkeypatch.setattr(html_report, "write_report", write_to_a_full_disk)
    assert "No space left" in run(status=2).stderr
    assert files_in_out() == before


def test_only_a_suites_own_evidence_is_cleared(boards):
    write_suite(SUITE, [WRONG], **ON_A_BOARD)
    run(status=1)
    notes = OUT / read_cases(OUT)[0]["evidence"] / "notes.txt"
    notes.write_text("mine")
    script = OUT / "failures/mine/repeat.sh"
    script.parent.mkdir()
    script.write_text("mine")
    write_suite(SUITE, [square("right")], **ON_A_BOARD)
    run()
    assert {path for path in files_in_out() if "failures" in path.parts} == {notes, script}


def test_a_report_never_replaces_a_file_that_the_suite_reads(boards):
    OUT.mkdir()
    shutil.copy(BASICS, "net.mlir")
    (OUT / "report.html").symlink_to("../net.mlir")
    write_suite(SUITE, [spinning("a", 1, model="net.mlir")], **ON_A_BOARD)
    assert "would overwrite net.mlir" in run(status=2).stderr


@pytest.mark.parametrize("version", ["__version__", "RECIPE_VERSION"])
def test_resume_sees_an_upgrade(boards, monkeypatch, version):
    def plan():
        return cli("suite", SUITE, "--out", OUT, "--resume", "--dry-run").stdout.split()[-1]

    make_baseline([square("a")])
    assert plan() == "keep"
    monkeypatch.setattr(suite_file, version, "99")
    assert plan() == "run"
