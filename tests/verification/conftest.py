import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    """With a cache of its own, since the cache remembers passes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BOARDRUN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def chain(tmp_path):
    """Makes a classifier of 8 features and 8 classes, with the layers dense0, tanh0, dense1 and so on."""

    def make(depth=2, name="chain.onnx"):
        random, nodes, weights, last = np.random.default_rng(0), [], [], "x"
        for at in range(depth):
            weights.append(numpy_helper.from_array(np.linalg.qr(random.normal(size=(8, 8)))[0].astype("f4"), f"w{at}"))
            nodes.append(helper.make_node("MatMul", [last, f"w{at}"], [f"product{at}"], f"dense{at}"))
            nodes.append(helper.make_node("Tanh", [f"product{at}"], [last := f"y{at}"], f"tanh{at}"))
        sides = ([helper.make_tensor_value_info(side, onnx.TensorProto.FLOAT, ["batch", 8])] for side in ("x", last))
        graph = helper.make_graph(nodes, "main", *sides, weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), tmp_path / name)
        return tmp_path / name

    return make


@pytest.fixture
def written(tmp_path):
    """Saves a graph in ONNX's text form."""

    def save(text):
        onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {text}'), tmp_path / "text.onnx")
        return tmp_path / "text.onnx"

    return save
