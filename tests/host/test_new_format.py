"""A source format is one folder and one line of the table. The folder new_format has both."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import json
import sys

import numpy as np

import boardrun

with boardrun.connect("local") as device:
    right = device.load("right.affine")
    outputs = right.run(np.float32([0, 1, 2, 3])).outputs[0].tolist()
    verdicts = [right.verify(), device.load("wrong.affine", verify=False).verify()]
verdicts = [[each.passed, each.reference, each.layer and each.layer.name] for each in verdicts]
print(json.dumps([outputs, verdicts, sorted({"onnx", "iree.compiler"} & sys.modules.keys())]))
"""


@pytest.mark.slow
def test_a_model_of_a_new_format_is_compiled_run_and_verified(tmp_path):
    (tmp_path / "right.affine").write_text('{"scale": 3, "offset": 0.5}')
    (tmp_path / "wrong.affine").write_text('{"scale": 3, "offset": -0.5}')
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).with_name("new_format"))}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    outputs, verdicts, heavy_imports = json.loads(done.stdout)
    assert outputs == [0.5, 3.5, 6.5, 9.5]
    assert verdicts == [[True, "NumPy", None], [False, "NumPy", "only"]]
    assert heavy_imports == []
