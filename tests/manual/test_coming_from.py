"""Runs docs/coming-from.md as written."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import REPOSITORY, tflite_models, transcripts

pytestmark = pytest.mark.slow
A, B = np.random.default_rng(0).random((2, 1024), np.float32)


def blocks(heading, language):
    section = (REPOSITORY / "docs/coming-from.md").read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return transcripts.blocks(section, language)


def shell(script):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def _users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(REPOSITORY / "examples/simple_mul.mlir", tmp_path)
    A.tofile("a.dat")
    B.tofile("b.dat")


def test_the_hexagon_launcher():
    (before, after), (command,) = (blocks("TVM's Hexagon launcher", language) for language in ("json", "sh"))
    Path("input.json").write_text(before)
    refused = shell(command)
    assert (refused.returncode, "name the model that it was built from" in refused.stderr) == (2, True)
    Path("input.json").write_text(after)
    assert shell(command).returncode == 0
    (output,) = json.loads(Path("output.json").read_text())["outputs"]
    np.testing.assert_array_equal(np.fromfile(output["file"], output["dtype"]), A * B)


def test_execution_session():
    (program,) = blocks("TVM's Hexagon launcher", "python")
    assert "6., 6., 6." in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_tflite():
    Path("net.tflite").write_bytes(tflite_models.classifier())
    np.save("image.npy", A[:192].reshape(1, 8, 8, 3))
    before, after = {}, {}
    for script, variables in zip(blocks("TFLite", "python"), (before, after), strict=True):
        exec(script, variables)
    after["interpreter"].close()
    np.testing.assert_allclose(after["scores"], before["scores"], atol=1e-5)


def test_iree_run_module():
    for script in blocks("iree-run-module", "sh"):
        assert (done := shell(script)).returncode == 0, done.stderr
    np.testing.assert_array_equal([np.load("before.npy"), np.load("after.npy")], [2 * A] * 2)
