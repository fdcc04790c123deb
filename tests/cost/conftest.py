from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import boardrun
from support import require_core_emulators


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def core():
    require_core_emulators()
    with boardrun.connect("qemu:riscv32") as device:
        yield device


@pytest.fixture
def dense(tmp_path):
    """Makes layers dense0, relu0, dense1 and so on, between features of those widths."""

    def make(*widths, batch="batch"):
        random, nodes, weights, last = np.random.default_rng(0), [], [], "x"
        for at, shape in enumerate(pairwise(widths)):
            weights.append(numpy_helper.from_array(random.normal(size=shape).astype("f4"), f"w{at}"))
            nodes.append(helper.make_node("MatMul", [last, f"w{at}"], [f"product{at}"], f"dense{at}"))
            nodes.append(helper.make_node("Relu", [f"product{at}"], [last := f"y{at}"], f"relu{at}"))
        sides = (("x", widths[0]), (last, widths[-1]))
        values = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, size])] for name, size in sides)
        graph = helper.make_graph(nodes, "main", *values, weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), tmp_path / "dense.onnx")
        return tmp_path / "dense.onnx"

    return make
