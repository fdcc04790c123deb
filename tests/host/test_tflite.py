"""TFLite files as models."""

from contextlib import suppress

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from hypothesis import given
from hypothesis import strategies as st

from boardrun import Error, ModelError
from boardrun.compiler.build import compile_model
from boardrun.formats.tflite.file import check_supported, read_tflite
from boardrun_proto.signature import Argument, Quantization
from support import tflite_models as models

TWO = models.two_signatures()


@pytest.fixture
def load(local_device, tmp_path):
    def through_a_vmfb(content):
        (tmp_path / "net.tflite").write_bytes(content)
        return local_device.load(compile_model(tmp_path / "net.tflite", local_device.info.target).read_bytes())

    return through_a_vmfb


@pytest.mark.slow
def test_the_vmfb_alone_knows_names_signedness_and_quantization(load):
    signature = load(models.classifier("uint8")).signature()
    assert signature.inputs == (Argument("pixels", (1, 8, 8, 3), "uint8", Quantization(1 / 128, 125)),)
    assert signature.outputs == (Argument("levels", (1, 5), "uint8", Quantization(1 / 256, 0)),)


@pytest.mark.slow
def test_each_signature_is_a_function_in_the_order_of_its_subgraph(load):
    model = load(TWO)
    assert list(map(str, model.functions.values())) == [
        "main(in_b:0: float32[?, 3], in_a:0: float32[?, 3]) -> (call:1: float32[?, 3], call:0: float32[?, 3])",
        "negate(negate_x:0: int32[2]) -> (other:0: int32[2])",
    ]
    a, b = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[7, 8, 10]])
    np.testing.assert_array_equal(model.run(b, a).outputs, [a * b, a - b])


@pytest.mark.long
def test_a_per_axis_input_claims_no_single_scale(load):
    model = load(models.one_operator("DEQUANTIZE", [("x", [2], "int8", [0.5, 0.25])], ("y", [2])))
    assert model.signature().inputs[0].quantization is None
    assert model.run(np.int8([10, -4])).outputs[0].tolist() == [5, -1]


def test_a_string_is_refused_by_name():
    content = models.one_operator("GATHER", [("words", [2], "string"), ("i", [1], "int32")], ("y", [1], "string"))
    LiteRT(model_content=content)
    with pytest.raises(ModelError, match="words"):
        check_supported(read_tflite(content))


@given(st.integers(0, len(TWO) - 1), st.binary(min_size=1, max_size=4), st.booleans())
def test_damage_raises_nothing_but_a_model_error(at, noise, is_cut):
    with suppress(ModelError):
        read_tflite(TWO[:at] + noise + (b"" if is_cut else TWO[at + len(noise) :]))


def litert_outputs(content, *inputs):
    reference = LiteRT(model_content=content)
    indices = [each["index"] for each in reference.get_input_details()]
    for index, value in zip(indices, inputs, strict=True):
        reference.resize_tensor_input(index, value.shape)
    reference.allocate_tensors()
    for index, value in zip(indices, inputs, strict=True):
        reference.set_tensor(index, value)
    reference.invoke()
    return [reference.get_tensor(each["index"]) for each in reference.get_output_details()]


@pytest.mark.slow
def test_what_the_converter_gets_wrong_is_repaired(load):
    """QUANTIZE saturates, CAST truncates and wraps, and ROUND goes to even."""
    writer = models.Writer()
    x = writer.tensor("x", [3, 4])
    kinds = [("int8", 0.03, -3), ("int8", 0.03, 0), ("uint8", 0.03, 140), ("int16", 1e-4, 0)]
    outputs = [writer.tensor(f"q{number}", [3, 4], *kind) for number, kind in enumerate(kinds)]
    for output in outputs:
        writer.operator("QUANTIZE", [x], [output])
    whole, wrapped = writer.tensor("whole", [3, 4], "int32"), writer.tensor("wrapped", [3, 4], "int8")
    writer.operator("CAST", [x], [whole])
    writer.operator("CAST", [whole], [wrapped])
    rounded = writer.tensor("rounded", [3, 4])
    writer.operator("ROUND", [x], [rounded])
    content = writer.end_graph([x], [*outputs, wrapped, rounded]).content()
    values = np.float32([[0.1, -0.7, 1.3, 2.5], [4, -4.5, 300, -200], [3, 3.5, -9, 1000]])
    found, expected = load(content).run(values).outputs, litert_outputs(content, values)
    np.testing.assert_equal(found[:3] + found[4:6], expected[:3] + expected[4:6])
    np.testing.assert_allclose(found[3].astype(int), expected[3], rtol=0, atol=1)


@pytest.mark.long
def test_a_quantized_softmax_takes_a_batch(load):
    logits, scores = ("logits", [-1, 10], "int8", 0.05, 0), ("scores", [-1, 10], "int8", 1 / 256, -128)
    content = models.one_operator("SOFTMAX", [logits], scores, "Softmax", beta=1.0)
    values = np.random.default_rng(0).integers(-128, 128, (3, 10), np.int8)
    (found,), (expected,) = load(content).run(values).outputs, litert_outputs(content, values)
    np.testing.assert_allclose(found.astype(int), expected, rtol=0, atol=1)


@pytest.mark.long
@pytest.mark.parametrize("shape", [[2, 3], [-1, 2]])
def test_a_reshape_of_too_many_rows_fails_the_run(load, shape):
    writer = models.Writer()
    x, y = writer.tensor("x", [-1, 3]), writer.tensor("y", shape)
    writer.operator("RESHAPE", [x, writer.tensor("size", [2], "int32", data=shape)], [y])
    model, rows = load(writer.end_graph([x], [y]).content()), np.arange(9, dtype=np.float32).reshape(3, 3)
    np.testing.assert_array_equal(model.run(rows[:2]).outputs[0], rows[:2].reshape(shape))
    with pytest.raises(Error, match=r"RESHAPE in .y.: .* its new shape, got float32\[3, 3\]|dimension 0 mismatch"):
        model.run(rows)


@pytest.mark.long
def test_too_few_channels_fail_the_run(load):
    writer = models.Writer()
    x, y = writer.tensor("x", [1, 2, 2, -1]), writer.tensor("y", [1, 2, 2, 1])
    weights, bias = writer.tensor("w", [1, 1, 1, 3], data=[1, 2, 3]), writer.tensor("b", [1], data=[0])
    writer.operator("CONV_2D", [x, weights, bias], [y], "Conv2D", strideH=1, strideW=1)
    with pytest.raises(Error, match="CONV_2D"):
        load(writer.end_graph([x], [y]).content()).run(np.ones((1, 2, 2, 2), np.float32))


@pytest.mark.long
def test_a_size_that_the_file_leaves_open_is_fixed_if_the_inputs_decide_it(load):
    writer = models.Writer()
    x, y, z = writer.tensor("x", [1, 2, 2, 1]), writer.tensor("y", [1, -1, -1, 1]), writer.tensor("z", [1, -1, -1, 1])
    writer.operator("RESIZE_BILINEAR", [x, writer.tensor("size", [2], "int32", data=[4, 6])], [y], "ResizeBilinear")
    writer.operator("AVERAGE_POOL_2D", [y], [z], "Pool2D", filterHeight=3, filterWidth=3, strideH=2, strideW=2)
    content = writer.end_graph([x], [z]).content()
    model, image = load(content), np.float32([1, 2, 3, 5]).reshape(1, 2, 2, 1)
    assert model.signature().outputs[0].shape == (1, 2, 3, 1)
    np.testing.assert_allclose(model.run(image).outputs, litert_outputs(content, image), rtol=1e-6)


@pytest.mark.long
def test_verify_finds_a_length_where_the_stored_one_is_shorter_than_a_window(local_device, tmp_path):
    writer = models.Writer()
    sound, image, y = (
        writer.tensor("sound", [1, -1]),
        writer.tensor("x", [1, 1, -1, 1]),
        writer.tensor("y", [1, 1, -1, 1]),
    )
    weights, bias = writer.tensor("w", [1, 1, 9, 1], data=np.arange(9)), writer.tensor("b", [1], data=[0])
    writer.operator("RESHAPE", [sound, writer.tensor("size", [4], "int32", data=[1, 1, -1, 1])], [image])
    writer.operator("CONV_2D", [image, weights, bias], [y], "Conv2D", strideH=1, strideW=1, padding=1)
    (path := tmp_path / "net.tflite").write_bytes(writer.end_graph([sound], [y]).content())
    found = local_device.load(path, dynamic=True).verify()
    assert found and "sound.1=256" in found.note
