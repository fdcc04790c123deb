"""`verify --reproducer` touches only the files that it wrote."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from boardrun import InputError
from boardrun.verification.reproducer import check_folder, write_reproducer
from support.commands import cli
from support.modules import FOUR, SQUARE


def write(folder, inputs=1):
    fault = SimpleNamespace(path=SQUARE, inputs=[FOUR] * inputs, expected=[FOUR**2], output=0)
    return write_reproducer(Path(folder), fault, options=[], flags=[], comments=[])


def test_a_project_with_a_reproducer_inside_is_still_the_users():
    write("project/repro")
    Path("project/model.mlir").write_text("mine")
    np.save("project/input7.npy", FOUR)
    assert "has other files" in cli("verify", SQUARE, "--reproducer=project", status=2).stderr
    with pytest.raises(InputError, match="boardrun did not write"):
        write("project")
    assert sorted(os.listdir("project")) == ["input7.npy", "model.mlir", "repro"]
    assert Path("project/model.mlir").read_text() == "mine"


def test_only_the_earlier_reproducers_files_go():
    write("bug", inputs=2)
    np.save("bug/input7.npy", FOUR)
    check_folder(Path("bug"), [])
    write("bug")
    assert sorted(os.listdir("bug")) == ["expected.npy", "input0.npy", "input7.npy", "model.mlir", "reproduce.sh"]


@pytest.mark.parametrize("name", ["model.mlir", "reproduce.sh"])
def test_a_file_that_was_edited_since_stays(name):
    write("bug")
    path = Path("bug", name)
    edited = "// mine\n" + path.read_text()
    path.write_text(edited)
    assert "has changed since" in cli("verify", SQUARE, "--reproducer=bug", status=2).stderr
    assert path.read_text() == edited


def test_a_reproducer_does_not_replace_what_its_command_reads():
    write("bug")
    for arguments in (["bug/model.mlir"], [SQUARE, "--input=@bug/input0.npy"]):
        assert "which this command reads" in cli("verify", *arguments, "--reproducer=bug", status=2).stderr
