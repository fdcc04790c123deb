"""No output replaces a file that its command reads, or one of another kind, and a failure leaves the old file."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from boardrun import InputError
from boardrun.util.output_files import OutputFiles
from support.commands import cli
from support.modules import FOUR, SQUARE

CALL = ("net.mlir", "--input=@x.npy", "--compile-flag=@own.txt")
# Each ends with the option that names its output.
WRITERS = {
    "compile": ("compile", "net.mlir", "--compile-flag=@own.txt", "--output="),
    "run": ("run", *CALL, "--output=@"),
    "profile": ("profile", *CALL, "--trace="),
    "tune": ("tune", *CALL, "--output="),
}


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch, agent):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SQUARE, "net.mlir")
    np.save("x.npy", FOUR)
    Path("own.txt").write_text("--iree-llvmcpu-loop-unrolling\n")
    shutil.copy(agent.folder / "token", "token")
    monkeypatch.setenv("BOARDRUN_DEVICE", f"{agent.address}?token_file=token")


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def write_with(command, output, status=0):
    *words, option = WRITERS[command]
    return cli(*words, option + output, status=status)


@pytest.mark.parametrize("command", WRITERS)
def test_no_command_overwrites_what_it_reads_under_any_name(command):
    Path("soft.out").symlink_to("net.mlir")
    os.link("net.mlir", "hard.out")
    before = contents()
    for output in ("net.mlir", os.path.abspath("net.mlir"), "soft.out", "hard.out", "token"):
        assert "which this command reads" in write_with(command, output, status=2).stderr
    for output in {"x.npy", "own.txt"} - {"own.txt" if command == "tune" else ""}:
        assert "would overwrite" in write_with(command, output, status=2).stderr
    assert contents() == before


@pytest.mark.parametrize("command", WRITERS)
def test_no_command_overwrites_a_file_of_another_kind(command):
    others = {"other.onnx": b"\x08\x09", "no_suffix": b"\0\0\0\0TFL3", "train.py": b"x = 1", "id": b"-----BEGIN KEY"}
    for name, content in others.items():
        Path(name).write_bytes(content)
        assert "would overwrite what looks like" in write_with(command, name, status=2).stderr
        assert Path(name).read_bytes() == content


@pytest.mark.parametrize(("command", "output"), [("compile", "net.json"), ("run", "y.npy"), ("run", "y.bin")])
def test_a_command_replaces_what_it_wrote_before(command, output):
    write_with(command, output)
    written = Path(output).read_bytes()
    with Path(output).open("ab") as file:
        file.write(b"stale")
    write_with(command, output)
    assert Path(output).read_bytes() == written


@pytest.mark.parametrize(
    ("name", "content", "command"),
    [
        ("Makefile", "all:\n", ("compile", "net.mlir", "--output=Makefile")),
        ("Makefile", "all:\n", ("profile", *CALL, "--trace=Makefile")),
        ("package.json", '{"name": "mine"}', ("bench", *CALL, "--save=package.json")),
        ("index.html", "<!doctype html><p>Mine", ("history", ".", "--output=index.html")),
        ("results.json", '{"accuracy": 0.93}', ("suite", "suite.toml", "--out=.")),
        ("report.html", "<!doctype html><p>Mine", ("suite", "suite.toml", "--out=.")),
    ],
)
def test_a_usual_suffix_or_none_does_not_give_away_a_file_of_the_user(name, content, command):
    Path("suite.toml").write_text('devices = ["local"]\n[[cases]]\nname = "net"\nmodel = "net.mlir"\n')
    Path(name).write_text(content)
    before = contents()
    assert "would overwrite what looks like" in cli(*command, status=2).stderr
    assert contents() == before


def test_tensors_do_not_replace_flags_that_share_their_suffix():
    Path("good.txt").write_text("# from last week\n--pre-RA-sched=list-burr\n")
    assert "looks like compile flags" in write_with("run", "good.txt", status=2).stderr


def test_tune_takes_no_notes_for_flags():
    Path("notes.txt").write_text("Ask Ada about the board\n")
    assert "would overwrite other text" in write_with("tune", "notes.txt", status=2).stderr


def test_a_trace_from_python_passes_the_guard(device):
    profile = device.load("net.mlir").profile(FOUR)
    with pytest.raises(InputError, match="would overwrite what looks like a model"):
        profile.save_trace("net.mlir")
    for _ in range(2):
        profile.save_trace("net.trace.json")
    assert Path("net.mlir").read_text() == SQUARE.read_text()


def test_a_failed_command_leaves_the_old_file():
    Path("broken.mlir").write_text("func.func @main(")
    write_with("compile", "net.vmfb")
    before = contents()
    assert "would overwrite" not in cli("compile", "broken.mlir", "--output=net.vmfb", status=2).stderr
    assert contents() == before


def test_an_interrupted_write_leaves_every_old_file_and_nothing_else():
    before = contents()
    with pytest.raises(KeyboardInterrupt), OutputFiles() as files:
        for name, append in (("x.npy", False), ("own.txt", True), ("new.bin", False)):
            with files.open(Path(name), append=append) as file:
                file.write(b"new")
        raise KeyboardInterrupt
    assert contents() == before
