"""A Git LFS pointer is called that, wherever it stands in the place of a file."""

import numpy as np
import onnx
import pytest

import boardrun
from boardrun.compat.tflite import Interpreter
from support.commands import cli
from support.modules import SQUARE
from support.weighty import weighty_model

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 2327524\n"


def pointer(path):
    path.write_text(POINTER)
    return path


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".mlir", ".mlirbc", ".vmfb"])
def test_a_model(local_device, tmp_path, suffix):
    with pytest.raises(boardrun.ModelError, match=rf"net\{suffix} is a Git LFS pointer.*git lfs pull"):
        local_device.load(pointer(tmp_path / f"net{suffix}"))


def test_an_interpreters_model(tmp_path):
    with pytest.raises(ValueError, match="is a Git LFS pointer"):
        Interpreter(str(pointer(tmp_path / "net.tflite")), device="local")


def test_a_data_file_that_is_long_enough_to_pass_for_the_weights(local_device, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> net (float[4] x) => (float[4] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    pointer(tmp_path / "net.data")
    with pytest.raises(boardrun.ModelError, match=r"net\.data is a Git LFS pointer"):
        local_device.load(tmp_path / "net.onnx")


@pytest.mark.slow
def test_parameters(local_device, tmp_path):
    options, _ = weighty_model(tmp_path, 4, as_parameters=True)
    pointer(options["parameters"]["model"])
    with pytest.raises(boardrun.ModelError, match="is a Git LFS pointer"):
        local_device.load(**options)


@pytest.mark.parametrize(
    ("command", "option", "name"),
    [
        ("run", "--input=@{}", "x.npy"),
        ("run", "--input=@{}", "x.png"),
        ("verify", "--data={}", "x.npz"),
        ("verify", "--data={}", "x.csv"),
    ],
)
def test_tensors(tmp_path, command, option, name):
    done = cli(command, SQUARE, "-d", "local", option.format(pointer(tmp_path / name)), status=2)
    assert f"{name} is a Git LFS pointer" in done.stderr
