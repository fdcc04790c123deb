"""Faults at five depths of models that others made.

ResNet-8 is MLPerf Tiny's (mlcommons/tiny, benchmark/training/image_classification/trained_models). Put its two .tflite
files in the folder that BOARDRUN_MODELS names.
"""

import os
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from boardrun.verification.reference import open_reference
from support.planting import BF16_FLAGS, plant

pytestmark = pytest.mark.long
MODELS = {"MiniLM": 1.02, "pretrainedResnet.tflite": 1.02, "pretrainedResnet_quant.tflite": 0.9}


def locate(name):
    if name == "MiniLM":
        Path("minilm.onnx").write_bytes(
            Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes()
        )
        return Path("minilm.onnx")
    if "BOARDRUN_MODELS" not in os.environ:
        pytest.skip("BOARDRUN_MODELS is not set")
    return Path(os.environ["BOARDRUN_MODELS"], name)


def contractions(path):
    with open_reference(path, "main", None) as reference:
        layers = [node.layer for node in reference.graph.nodes]
    return [layer for layer in layers if layer.operator in ("MatMul", "CONV_2D", "FULLY_CONNECTED")]


@pytest.mark.parametrize("depth", range(5))
@pytest.mark.parametrize("name", MODELS)
def test_a_planted_fault_is_named(local_device, monkeypatch, name, depth):
    layers = contractions(path := locate(name))
    layer = layers[depth * (len(layers) - 1) // 4]
    files = plant(monkeypatch, layer.name, factor=MODELS[name])
    assert local_device.load(path).verify().span == (layer,)
    assert len(set(files)) <= 5


@pytest.mark.parametrize(("name", "place"), [("MiniLM", 3), ("pretrainedResnet.tflite", 0)])
def test_products_in_bfloat16_are_named_at_the_first(local_device, name, place):
    """IREE leaves a product alone if it broadcasts the weights, as MiniLM's query, key and value do."""
    first = contractions(path := locate(name))[place]
    assert local_device.load(path, compile_flags=BF16_FLAGS, kernels="iree").verify().layer == first
