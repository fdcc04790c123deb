"""`compiler=` with real releases of IREE."""

import sys

import pytest

import boardrun
from support.environments import environment
from support.tflite_models import classifier

pytestmark = pytest.mark.long


def installed_compiler(folder, release):
    return environment(folder, sys.executable, f"iree-base-compiler=={release}") / "iree-compile"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.tflite").write_bytes(classifier("int8"))
    return tmp_path / "net.tflite"


def test_the_release_before_ours_fits(local_device, model, tmp_path):
    loaded = local_device.load(model, compiler=installed_compiler(tmp_path / "iree", "3.13.0"))
    assert loaded.verify().passed
    assert "IREE 3.13.0" in loaded.benchmark(runs=1).conditions.compiler
    assert loaded.compiled.layers
    assert loaded.compiled.sha256 != boardrun.compile(model, local_device).sha256


def test_an_old_release_is_said_not_to_fit(local_device, model, tmp_path):
    with pytest.raises(boardrun.ModelError, match=r"IREE 3\.8\.0.*does not fit this boardrun"):
        local_device.load(model, compiler=installed_compiler(tmp_path / "iree", "3.8.0"))
