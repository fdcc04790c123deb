"""Each example, on each kind of device."""

import subprocess
import sys
from pathlib import Path

import audio_tagger
import mnist
import numpy as np
import pytest
import simple_mul

EXAMPLES = Path(mnist.__file__).parent


@pytest.mark.core
def test_simple_mul_is_exact(device):
    (product,) = simple_mul.multiply(device).outputs
    assert product.dtype == np.float32
    assert product.tolist() == [i * i / 8 for i in range(1024)]


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    training, held_out = mnist.load_digits()
    weights = mnist.train(training)
    return training, held_out, weights, mnist.export(weights, tmp_path_factory.mktemp("digits"))


@pytest.mark.slow
@pytest.mark.core
def test_mnist_is_right_on_held_out_digits(device, local_device, trained):
    training, held_out, weights, path = trained
    count = {"emulated": 20, "simulated": 2}.get(device.info.cycle_source, mnist.HELD_OUT)
    images, labels = held_out.images[:count], held_out.labels[:count]
    assert not {image.tobytes() for image in images} & {image.tobytes() for image in training.images}

    probabilities = np.concatenate([result.outputs[0] for result in mnist.classify(device, path, images)])

    np.testing.assert_allclose(probabilities, mnist.forward(weights, images)[1], atol=1e-4)
    (on_host,) = mnist.classify(local_device, path, images[:1])
    np.testing.assert_allclose(probabilities[:1], on_host.outputs[0], atol=1e-5)
    if count == mnist.HELD_OUT:  # an emulator's few digits are too small a sample
        assert np.mean(probabilities.argmax(axis=1) == labels) >= 0.9


@pytest.mark.slow
def test_audio_tagger_agrees_with_numpy(device, local_device):
    weights, audio = audio_tagger.seeded_weights(), audio_tagger.seeded_audio()
    expected = audio_tagger.numpy_scores(weights, audio)
    assert expected.std() > 0.1  # saturated scores would hide a mistake

    (scores,) = audio_tagger.tag(device, weights, audio).outputs

    np.testing.assert_allclose(scores, expected, rtol=0, atol=audio_tagger.TOLERANCE, strict=True)
    np.testing.assert_allclose(scores, audio_tagger.tag(local_device, weights, audio).outputs[0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "line"),
    [
        (["simple_mul.py"], "1024 of 1024 products are exact"),
        (["mnist.py", "--digits=20"], "of 20 held-out digits are right"),
        (["audio_tagger.py"], "527 scores"),
    ],
)
def test_example_runs_as_a_script(command, line, tmp_path):
    script = [sys.executable, EXAMPLES / command[0], *command[1:], "-d", "local"]
    output = subprocess.check_output(script, cwd=tmp_path, text=True)
    assert line in output
    assert "Cycle source: " in output
