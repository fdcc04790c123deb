import subprocess
import sys

import minilm
import numpy as np
import pytest
from huggingface_hub.constants import HF_HOME

import boardrun
from support.telemetry import keeping_no_telemetry

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_the_example_agrees_with_onnxruntime_and_keeps_no_telemetry(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", HF_HOME)  # so that the model is downloaded once
    with keeping_no_telemetry(tmp_path / "home"):
        assert "cycles" in subprocess.check_output([sys.executable, minilm.__file__, "--device=local"], text=True)


@pytest.mark.long
def test_a_token_id_out_of_range_fails_the_call_and_leaves_the_model_usable(local_device):
    model = local_device.load(minilm.download_model())
    inputs = minilm.tokenize(["A short sentence."])
    (before,) = model.run(inputs).outputs
    with pytest.raises(boardrun.InputError, match=r"Gather in .*word_embeddings.*out of range"):
        model.run(inputs | {"input_ids": np.full_like(inputs["input_ids"], 10**9)})
    np.testing.assert_array_equal(model.run(inputs).outputs[0], before)
