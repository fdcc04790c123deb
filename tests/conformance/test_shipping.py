"""The file that is saved is the module that was measured."""

import hashlib

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import boardrun
from support.tflite_models import Writer


def dense_with_open_batch():
    """As TensorFlow's converter writes most models: the batch may be of any size, and is stored as 1."""
    writer = Writer()
    values = np.random.default_rng(0).integers(-127, 128, (8, 24))
    x = writer.tensor("x", [-1, 24], "int8", 0.02, 3)
    weights = writer.tensor("weights", [8, 24], "int8", 0.01, data=values)
    bias = writer.tensor("bias", [8], "int32", 0.02 * 0.01, data=np.arange(8) * 100)
    y = writer.tensor("y", [-1, 8], "int8", 0.125, -5)
    writer.operator("FULLY_CONNECTED", [x, weights, bias], [y], "FullyConnected")
    return writer.end_graph([x], [y]).content()


def in_litert(path, x):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.core
def test_a_saved_file_gives_the_outputs_and_the_count_of_its_source(device, tmp_path):
    source, saved = tmp_path / "dense.tflite", tmp_path / "dense.vmfb"
    source.write_bytes(dense_with_open_batch())
    x = np.random.default_rng(1).integers(-128, 128, (1, 24), np.int8)
    boardrun.compile(source, device).save(saved)

    with device.load(source, verify=False) as model:
        from_source = model.run(x)
        measured = model.benchmark(x, runs=1)
    with device.load(saved) as model:
        from_file = model.run(x)

    np.testing.assert_allclose(from_source.outputs[0], in_litert(source, x), atol=1)
    np.testing.assert_array_equal(from_file.outputs[0], from_source.outputs[0])
    assert measured.conditions.module_sha256 == hashlib.sha256(saved.read_bytes()).hexdigest()
    if measured.is_exact:
        assert from_file.cycles == from_source.cycles > 0
