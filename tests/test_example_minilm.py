import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub.constants import HF_HOME

import boardrun

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def minilm():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return runpy.run_path(str(EXAMPLES / "minilm.py"))


@pytest.mark.long
def test_the_example_agrees_with_onnxruntime_and_keeps_no_telemetry(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", HF_HOME)  # so that the model is downloaded once
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI"):
        monkeypatch.delenv(name, raising=False)
    assert "cycles" in subprocess.check_output([sys.executable, EXAMPLES / "minilm.py", "--device=local"], text=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))


@pytest.mark.long
def test_a_token_id_that_crashes_the_model_leaves_it_usable(minilm, local_device):
    model = local_device.load(minilm["download_model"]())
    inputs = minilm["tokenize"](["A short sentence."])
    (before,) = model.run(inputs).outputs
    with pytest.raises(boardrun.CrashError, match="SIGSEGV"):
        model.run(inputs | {"input_ids": np.full_like(inputs["input_ids"], 10**9)})
    np.testing.assert_array_equal(model.run(inputs).outputs[0], before)
