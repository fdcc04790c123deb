"""Small PyTorch modules and their files. Importing this skips the tests where the `torch` extra is missing."""

import os
import sys
from pathlib import Path

import pytest

from boardrun.compiler import build

torch = pytest.importorskip("torch", reason="the torch extra is not installed")
nn = torch.nn


class Module(nn.Module):
    """Calls `forward(self, x)`. A plain tensor among the members becomes a buffer."""

    def __init__(self, forward, **members):
        super().__init__()
        self._forward = forward
        for name, member in members.items():
            if type(member) is torch.Tensor:
                self.register_buffer(name, member)
            else:
                setattr(self, name, member)

    def forward(self, x):
        return self._forward(self, x)


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.conv1 = nn.Conv2d(4, 4, 3, padding=1)
        self.bn1 = nn.BatchNorm2d(4)
        self.act = activation
        self.bn1.running_mean.normal_()

    def forward(self, x):
        y = self.act(self.bn1(self.conv1(x)))
        y += x
        return y


def residual_network():
    torch.manual_seed(0)
    layer1 = nn.Sequential(Block(nn.ReLU(inplace=True)), Block(nn.Tanh()))
    return Module(lambda self, x: self.fc(self.layer1(x).flatten(1)), layer1=layer1, fc=nn.Linear(4 * 6 * 6, 3)).eval()


def import_transformers(monkeypatch):
    """transformers would take the tests' own package `kernels` for Hugging Face's, which it can do without."""
    monkeypatch.setitem(sys.modules, "kernels", None)
    return pytest.importorskip("transformers")


def saved(folder, module, *inputs, keywords=None, dynamic=None, is_functional=False):
    program = torch.export.export(module, inputs, keywords, dynamic_shapes=dynamic)
    torch.export.save(program.run_decompositions() if is_functional else program, folder / "net.pt2")
    return folder / "net.pt2"


def plant_wrong_tanh(monkeypatch, folder):
    """Makes PyTorch's own conversion to ONNX get tanh wrong by 2%, in every model that is compiled."""
    original = build.call_tool

    def call_tool(module, function, *rest):
        return original(__name__ if function == "lower" else module, function, *rest)

    monkeypatch.setattr(build, "call_tool", call_tool)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    monkeypatch.setenv("BOARDRUN_CACHE", str(folder / "cache"))


def lower(job, output):
    """Runs in the compiler's process, in the place of the importer's function."""
    from onnxscript import opset18

    from boardrun.compiler import importer

    def wrong_tanh(x):
        return opset18.Mul(opset18.Tanh(x), 1.02)

    original = torch.onnx.export
    table = {torch.ops.aten.tanh.default: wrong_tanh}
    torch.onnx.export = lambda *given, **options: original(*given, custom_translation_table=table, **options)
    return importer.lower(job, output)
