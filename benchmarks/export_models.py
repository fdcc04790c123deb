"""Exports networks that others made as ONNX, for a batch of one: `export_models.py FOLDER NAME...`.

It runs in an environment of its own, which real_models.py makes. A NAME is such as resnet18, or resnet18_128 for
images of that size.
"""

import os
import sys
import tempfile
from pathlib import Path

import torch

_USUAL_SIZES = {"resnet18": 224, "mobilenetv3": 224, "yolo": 320}
_TIMM_NAMES = {"resnet18": "resnet18.a1_in1k", "mobilenetv3": "mobilenetv3_small_100.lamb_in1k"}


def yolo_nano():
    """Returns YOLOv8n with seeded weights. They cost what trained ones do, and need no download."""
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    model = DetectionModel("yolov8n.yaml", verbose=False)
    # With the statistics of one real pass, activations neither vanish nor overflow.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            layer.reset_running_stats()
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
            torch.nn.init.normal_(layer.bias, 0, 0.2)
    model.train()(torch.cat([torch.randn(2, 3, 160, 160), torch.rand(2, 3, 160, 160)]))

    # The rest is what the package's own exporter does.
    model = model.eval().fuse(verbose=False)
    for layer in model.modules():
        if hasattr(layer, "forward_split"):
            layer.forward = layer.forward_split
    head = model.model[-1]
    head.export = True
    head.format = "onnx"
    return model


def export_network(name, path):
    import timm

    network, _, size = name.partition("_")
    size = int(size or _USUAL_SIZES[network])
    model = yolo_nano() if network == "yolo" else timm.create_model(_TIMM_NAMES[network], pretrained=True).eval()
    images = torch.zeros(1, 3, size, size)
    model(images)  # a YOLO makes its anchors in its first call
    names = {"input_names": ["images"], "output_names": ["output"]}
    torch.onnx.export(model, (images,), path, dynamo=False, opset_version=17, **names)


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    with tempfile.TemporaryDirectory() as settings, torch.no_grad():
        # Or ultralytics would look for updates, send events, and keep settings in the user's home.
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=settings)
        for name in names:
            export_network(name, Path(folder, f"{name}.onnx"))
