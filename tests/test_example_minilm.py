import runpy
from pathlib import Path

import numpy as np
import pytest

import boardrun

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def minilm():
    examples = Path(__file__).parents[1] / "examples"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(examples)
        return runpy.run_path(str(examples / "minilm.py"))


@pytest.mark.long
def test_the_example_agrees_with_onnxruntime(minilm, capsys):
    assert minilm["main"](["--device", "local"]) == 0
    assert "cycles" in capsys.readouterr().out


@pytest.mark.long
def test_a_token_id_that_crashes_the_model_leaves_it_usable(minilm, local_device):
    model = local_device.load(minilm["download_model"]())
    inputs = minilm["tokenize"](["A short sentence."])
    (before,) = model.run(inputs).outputs
    with pytest.raises(boardrun.CrashError, match="SIGSEGV"):
        model.run(inputs | {"input_ids": np.full_like(inputs["input_ids"], 10**9)})
    np.testing.assert_array_equal(model.run(inputs).outputs[0], before)
