"""Data through the commands, suites and Python."""

import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from PIL import Image

import boardrun
from boardrun.compiler import build
from support.commands import cli
from support.tflite_models import one_operator

# The class of an image is its brightest channel.
COLOURS = """<ir_version: 9, opset_import: ["" : 17]>
colours (float[1, 3, 2, 2] x) => (float[1, 3] y) { y = ReduceMean<axes = [2, 3], keepdims = 0>(x) }"""
QUANTIZED = """<ir_version: 9, opset_import: ["" : 17]>
real (int8[1, 3] x) => (float[1, 3] y) <float s = {0.5}, int8 z = {-10}> { y = DequantizeLinear(x, s, z) }"""


def save_images(colours):
    for name, colour in colours.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (5, 4), colour).save(name)


@pytest.fixture(autouse=True)
def _models(_in_own_folder_with_notes):
    onnx.save(onnx.parser.parse_model(COLOURS), "colours.onnx")
    Path("abs.tflite").write_bytes(one_operator("ABS", [("x", [1, 3])], ("y", [1, 3])))
    save_images({"set/a/1.png": "red", "set/b/1.png": "lime", "set/c/1.png": "blue", "set/c/2.png": "red"})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run abs.tflite --input=@bad.csv", "line 2"),
        ("run abs.tflite --input=4xf32=1 --dynamic", "expected float32[1, 3]"),
        ("run abs.tflite --std=2", "there are none"),
        ("bench abs.tflite --input=@bad.csv", "line 2"),
        ("profile abs.tflite --input=@missing.png", "missing.png"),
        ("tune abs.tflite -o flags --input=@bad.csv", "line 2"),
        ("verify abs.tflite --data=missing.csv", "missing.csv"),
        ("verify abs.tflite --data=good.csv", "--labels"),
        ("verify abs.tflite --data=good.csv --labels=last", "got 3 in line 2 of good.csv"),
        ("verify abs.tflite --data=good.csv --labels=first", "the model has 3 classes"),
        ("verify colours.onnx --data=set", "--std 255"),
        ("verify colours.onnx --data=set --std=255 --labels=labels.txt", "got 3 in line 4 of labels.txt"),
    ],
)
def test_bad_data_is_refused_before_compiling(agent, monkeypatch, arguments, words):
    monkeypatch.setattr(build, "compile_model", lambda *_: pytest.fail("it compiled"))
    monkeypatch.setenv("BOARDRUN_TOKEN", agent.token)
    Path("bad.csv").write_text("a,b,c\n1,x,3\n")
    Path("good.csv").write_text("1,2,3,0\n4,5,6,3\n")
    Path("labels.txt").write_text("0\n1\n2\n3\n")
    assert words in cli(*arguments.split(), "-d", agent.address, status=2).stderr


def test_a_folder_of_classes_is_verified():
    printed = cli("verify", "colours.onnx", "--data=set", "--std=255")
    assert "75.00% on the device, 75.00% in the reference" in printed.stdout
    assert printed.stderr.count("read 4 images as RGB, with channels first; resized to 2x2") == 1


@pytest.mark.long
def test_folders_that_are_only_some_of_the_classes_give_no_accuracy(local_device, caplog):
    save_images({"two/green/1.png": "lime", "two/blue/1.png": "blue"})
    Path("classes.txt").write_text("red\ngreen\nblue\n")
    with local_device.load("colours.onnx") as model:
        found = model.verify(data="two", std=255)
        assert found.passed and found.accuracy is None and "no accuracy" in caplog.text
        assert model.verify(data="two", labels=Path("classes.txt"), std=255).accuracy == 1
        pixels = np.uint8([[9] * 4 + [0] * 8, [0] * 8 + [9] * 4])
        Path("labels.txt").write_text("0\n1\n")
        assert model.verify(data=pixels, labels="labels.txt", std=255).accuracy == 0.5


@pytest.mark.long
def test_an_image_in_each_command_and_in_a_suite():
    image = ["colours.onnx", "--input=@set/a/1.png", "--mean=5,10,20", "--std=5"]
    (output,) = json.loads(cli("run", *image, "--json").stdout)["outputs"]
    assert output["values"] == [[50, -2, -4]]
    for command in (["verify"], ["profile"], ["bench", "--runs=1"], ["export", "-d", "qemu:cortex-m4", "-o", "c"]):
        assert cli(*command, *image).stderr.count("(x - [5, 10, 20]) / 5") == 1
    assert boardrun.bench("colours.onnx", inputs="@set/a/1.png", std=255, runs=1).passed
    Path("suite.toml").write_text("""devices = ["local"]
        [[cases]]
        name = "red"
        model = "colours.onnx"
        inputs = ["@set/a/1.png"]
        mean = [5, 10, 20]
        std = 5
        expected_outputs = ["1x3xf32=50,-2,-4"]""")
    cli("suite", "suite.toml", "--out=out")
    assert "resized to 2x2" in Path("out/results.json").read_text()


@pytest.mark.long
def test_floats_are_quantized_for_a_model_of_each_format():
    onnx.save(onnx.parser.parse_model(QUANTIZED), "real.onnx")
    Path("real.tflite").write_bytes(one_operator("DEQUANTIZE", [("x", [1, 3], "int8", 0.5, -10)], ("y", [1, 3])))
    np.save("x.npy", [1.4, -3, 1000])
    for model in ("real.onnx", "real.tflite"):
        printed = cli("run", model, "--input=@x.npy", "--cast", "--expected-output=1x3xf32=1.5,-3,68.5")
        assert printed.stderr.count("1 of 3 values were clipped") == 1


@pytest.mark.long
def test_names_that_are_only_some_of_the_classes_give_no_accuracy_for_a_model_that_gives_a_class(local_device, caplog):
    text = """<ir_version: 9, opset_import: ["" : 17]>
        top (float[1, 3] x) => (int64[1] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }"""
    onnx.save(onnx.parser.parse_model(text), "top.onnx")
    Path("all.csv").write_text("1,0,0,a\n0,1,0,b\n0,0,1,c\n")
    Path("some.csv").write_text("0,1,0,b\n0,0,1,c\n")
    with local_device.load("top.onnx") as model:
        assert model.verify(data="all.csv", labels="last").accuracy == 1
        found = model.verify(data="some.csv", labels="last")
    assert found.passed and found.accuracy is None and "gives the class 2" in caplog.text
