"""The files that a model and its flags depend on."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from boardrun.compiler.dependencies import data_files, expand_flags, flag_files
from boardrun.lab.suite_file import read_suite
from support.modules import SQUARE
from support.shelf import write_suite


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fingerprint(**case):
    suite = read_suite(write_suite(Path("suite.toml"), [{"name": "a", **case}], devices=["local"]))
    return suite.fingerprint(suite.cases[0], suite.boards["local"][0])


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("--iree-codegen-tuning-spec-path=my spec, v=2.mlir", "my spec, v=2.mlir"),
        ("--iree-parameter-import=model=my weights.irpa", "my weights.irpa"),
        ("--iree-link-bitcode=arm_32=none.bc,b.bc", "b.bc"),
        ("--iree-codegen-transform-dialect-library=library.mlir@entry", "library.mlir"),
        ("--iree-preprocessing-pass-pipeline=builtin.module(some-pass{path=spec.mlir debug=0})", "spec.mlir"),
        ("--iree-hal-substitute-executable-sources-from=sources", "sources/a.mlir"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_flag_names_a_file_also_from_within_files_of_flags(flag, name, encoding):
    Path("sources").mkdir()
    Path(name).touch()
    Path("outer.txt").write_text("@inner.txt\n--iree-hal-dump-executable-files-to=.\n", encoding, newline="\r\n")
    Path("inner.txt").write_text(f'"{flag}" @outer.txt')
    assert flag_files([flag]) == [Path(name)]
    assert flag_files(["@outer.txt"]) == [Path("outer.txt"), Path("inner.txt"), Path(name)]


def test_a_file_of_flags_may_have_comments_and_lines_pasted_from_a_shell():
    Path("flags.txt").write_text("# for the Pi\n--a=1  # it's faster\n--b=x#y \\\n  --c\n", newline="\r\n")
    assert expand_flags(["@flags.txt"]) == ["--a=1", "--b=x#y", "--c"]


@pytest.mark.parametrize("edited", ["flags.txt", "spec.mlir"])
def test_resume_notices_an_edit_behind_a_flag(edited):
    Path("flags.txt").write_text("--iree-codegen-tuning-spec-path=spec.mlir")
    Path("spec.mlir").touch()
    before = fingerprint(model=SQUARE, compile_flags=["@flags.txt"])
    Path(edited).write_text(Path(edited).read_text() + "\n")
    assert "" != before != fingerprint(model=SQUARE, compile_flags=["@flags.txt"])


def test_resume_notices_weights_in_a_file_with_a_long_name():
    name = "w" * 200  # its length takes two bytes
    constant = helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(np.ones(4, np.float32)))
    model = helper.make_model(helper.make_graph([constant], "main", [], [helper.make_tensor_value_info("y", 1, [4])]))
    onnx.save(model, "a.onnx", save_as_external_data=True, location=name, size_threshold=0, convert_attribute=True)
    assert data_files(Path("a.onnx")) == [Path(name)]
    before = fingerprint(model="a.onnx")
    Path(name).write_bytes(bytes(16))
    assert "" != before != fingerprint(model="a.onnx")
