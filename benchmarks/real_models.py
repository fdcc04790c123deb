"""Models that others made. Each is found or fetched when it is asked for.

$BOARDRUN_MODELS names a folder with MLPerf Tiny's .tflite files (mlcommons/tiny, benchmark/training/*/trained_models).
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import harness  # noqa: F401, since it puts the tests' support on the path
import numpy as np
from huggingface_hub import hf_hub_download

from boardrun.compiler.sources import declared_inputs
from boardrun.tensors.dimensions import dynamic_dimensions
from support import REPOSITORY
from support.environments import environment, uv

TINY = {
    "Anomaly detection": "ad01_int8",
    "Keyword spotting": "kws_ref_model",
    "ResNet-8": "pretrainedResnet_quant",
    "Visual wake words": "vww_96_int8",
}
_MEDIAPIPE = {
    "Face detection": "face_detection/face_detection_short_range",
    "Face landmarks": "face_landmark/face_landmark",
    "Hand landmarks": "hand_landmark/hand_landmark_full",
    "Palm detection": "palm_detection/palm_detection_full",
}
_EXPORT_DISTILGPT2 = """import pathlib, sys, generate, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype="float32")
generate.export(model, pathlib.Path(sys.argv[1]))"""


def tiny_file(name):
    return Path(os.environ["BOARDRUN_MODELS"], f"{name}.tflite")


def tiny():
    """The four int8 models, by title."""
    return {title: tiny_file(name) for title, name in TINY.items()}


def minilm(name="model"):
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def mediapipe(folder):
    uv("pip", "install", "--no-deps", "--python-version=3.11", f"--target={folder}", "mediapipe==0.10.14")
    return {title: folder / f"mediapipe/modules/{name}.tflite" for title, name in _MEDIAPIPE.items()}


def exported(folder, names):
    """Returns the file of each network that export_models.py knows by that name. It exports those that are missing."""
    paths = {name: folder / f"{name}.onnx" for name in names}
    if missing := [name for name, path in paths.items() if not path.exists()]:
        script = Path(__file__).with_name("export_models.py")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([_python_with_pytorch(folder), script, folder, *missing], stdout=sys.stderr, check=True)
    return paths


def distilgpt2(folder):
    """Returns the file whose function takes tokens and a cache, as examples/generate.py exports it."""
    path = folder / "distilgpt2.onnx"
    if not path.exists():
        command = [_python_with_pytorch(folder), "-c", _EXPORT_DISTILGPT2, folder.absolute()]
        subprocess.run(command, cwd=REPOSITORY / "examples", stdout=sys.stderr, check=True)
        (folder / "decode.onnx").rename(path)
    return path


def _python_with_pytorch(folder):
    """Makes an environment in that folder, unless an earlier run has."""
    place = folder.absolute() / "exporting"
    if not (place / "bin/yolo").exists():
        environment(place, sys.executable, f"{REPOSITORY}[torch]", "timm", "transformers>=5.27", "ultralytics")
    return place / "bin/python"


def signature_and_dims(path):
    """The sizes are a batch of 1, and 32 for any other dynamic one."""
    (signature,) = declared_inputs(path).values()
    return signature, {name: 32 if axis else 1 for name, (_, axis) in dynamic_dimensions(signature).items()}


@contextmanager
def seeded_call(device, path, **options):
    """Yields the loaded model, which must take one int8 tensor, and a seeded input for it."""
    with device.load(path, dims=signature_and_dims(path)[1], verify=False, **options) as model:
        (given,) = model.signature().inputs
        yield model, np.random.default_rng(0).integers(-128, 128, given.shape, np.int8)
