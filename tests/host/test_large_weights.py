"""Weights that are kept apart while a model is compiled and verified come back whole, and in their places."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import boardrun
from boardrun.compiler import resources
from support.modules import compiled

SIZE = 256  # a square of this side is kept apart by both the ONNX reader and the compiler


def table(seed, dtype, size=SIZE):
    return np.random.default_rng(seed).integers(-100, 100, (size, size)).astype(dtype)


def lookups(path, tables, **saving):
    """Saves a model that gives one row of each table."""
    nodes = [helper.make_node("Gather", [f"table{n}", "row"], [f"y{n}"]) for n in range(len(tables))]
    constants = [numpy_helper.from_array(each, f"table{n}") for n, each in enumerate(tables)]
    row = helper.make_tensor_value_info("row", onnx.TensorProto.INT64, [1])
    outputs = [helper.make_tensor_value_info(f"y{n}", each.data_type, [1, SIZE]) for n, each in enumerate(constants)]
    graph = helper.make_graph(nodes, "main", [row], outputs, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path, **saving)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("is_external", [False, pytest.param(True, marks=pytest.mark.long)])
def test_tables_of_each_type(local_device, tmp_path, is_external):
    assert resources._FEWEST_ELEMENTS <= SIZE * SIZE
    dtypes = ["float32", "float32", "float16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"]
    tables = [table(seed, dtype) for seed, dtype in enumerate(dtypes)]
    with local_device.load(lookups(tmp_path / "net.onnx", tables, save_as_external_data=is_external)) as model:
        for row in (0, 77, SIZE - 1):
            for output, each in zip(model.run(np.int64([row])).outputs, tables, strict=True):
                np.testing.assert_array_equal(output[0], each[row], strict=True)
        assert model.verify().passed


@pytest.mark.slow
@pytest.mark.long
def test_equal_tables_are_stored_once(local_device, tmp_path):
    same = table(0, "float32")
    module = compiled(lookups(tmp_path / "net.onnx", [same, same, same]), local_device.info)
    assert same.nbytes < len(module) < 2 * same.nbytes


def product_with_resource(path, weights):
    """Saves MLIR whose weights are a resource, as iree-turbine writes them."""
    row = f"tensor<1x{len(weights)}xf32>"
    square = f"tensor<{len(weights)}x{len(weights)}xf32>"
    path.write_text(f"""
    func.func @main(%x: {row}) -> {row} {{
      %w = arith.constant dense_resource<weights> : {square}
      %zeros = arith.constant dense<0.0> : {row}
      %y = linalg.matmul ins(%x, %w : {row}, {square}) outs(%zeros : {row}) -> {row}
      return %y : {row}
    }}
    {{-# dialect_resources: {{ builtin: {{ weights: "0x04000000{weights.tobytes().hex()}" }} }} #-}}""")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("size", [32, *(pytest.param(size, marks=pytest.mark.long) for size in (2, SIZE))])
def test_a_resource_in_mlir(local_device, tmp_path, size):
    weights = table(0, "float32", size)
    given = table(1, "float32", size)[:1]
    model = boardrun.compile(product_with_resource(tmp_path / "net.mlir", weights), local_device)
    with local_device.load(model) as loaded:
        np.testing.assert_array_equal(loaded.run(given).outputs[0], given @ weights)
