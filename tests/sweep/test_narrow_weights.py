"""Weights of 4 and 2 bits. The sweep gives LiteRT a byte for each, so these tests show that it unpacks as we do."""

import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType

import boardrun
from boardrun.formats.tflite import reader
from boardrun.formats.tflite.graph import load, save
from boardrun.formats.tflite.loading import load_plain
from boardrun.rewriting.repairs import RefusedError
from support import require_core_emulators
from support.tflite_models import Writer
from sweep.cases import difference, make_cases
from sweep.running import judge


def litert_outputs(content, inputs):
    litert = LiteRT(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    for details, array in zip(litert.get_input_details(), inputs, strict=True):
        litert.resize_tensor_input(details["index"], array.shape)
    litert.allocate_tensors()
    for details, array in zip(litert.get_input_details(), inputs, strict=True):
        litert.set_tensor(details["index"], array)
    litert.invoke()
    return [litert.get_tensor(details["index"]) for details in litert.get_output_details()]


@pytest.mark.parametrize("pattern", ["tflite CONV_2D narrow_layer 8x4", "EMBEDDING_LOOKUP weights_in_blocks"])
def test_litert_reads_the_packed_weights_as_the_sweep_means_them(pattern):
    cases = make_cases(0, pattern)
    assert cases
    for case in cases:
        ((inputs, expected),) = case.calls
        for content in (case.model, save(load(case.model))):
            assert difference(case, litert_outputs(content, inputs), expected) == ""


def dequantizer(dtype, values):
    writer = Writer()
    packed = writer.tensor("packed", [len(values)], "int8", 0.5, 1, data=values)
    real = writer.tensor("real", [len(values)])
    writer.pack(writer.stored(packed), values, dtype)
    writer.operator("DEQUANTIZE", [packed], [real])
    return writer.end_graph([], [real])


@pytest.mark.parametrize(
    ("dtype", "values"), [("int4", [-8, 7, -1]), ("uint4", [15, 0, 8]), ("int2", [-2, 1, 0, -1, 1])]
)
def test_each_type_is_unpacked_with_its_sign(dtype, values):
    (subgraph,) = load_plain(dequantizer(dtype, values).content())
    assert subgraph.tensors[0].real_values().tolist() == [(value - 1) / 2 for value in values]


def test_an_unknown_kind_of_quantization_is_refused(tmp_path):
    writer = dequantizer("int4", [1, 2])
    quantization = writer.model.subgraphs[0].tensors[0].quantization
    quantization.detailsType = schema.QuantizationDetails.MultiAxisQuantization
    quantization.details = schema.MultiAxisQuantizationT()
    (path := tmp_path / "net.tflite").write_bytes(writer.content())
    with pytest.raises(RefusedError, match='"packed" has a custom or multi-axis quantization'):
        reader.read(path, {}, None)


@pytest.mark.long
def test_a_microcontroller_runs_them_as_it_runs_bytes(tmp_path):
    """The layer is boardrun's own kernel for the same weights in int8, and its flash counts a byte for each."""
    require_core_emulators()
    (case,) = make_cases(0, "tflite CONV_2D narrow_layer 8x4 0$")
    narrow, wide = tmp_path / "narrow.tflite", tmp_path / "wide.tflite"
    narrow.write_bytes(case.model)
    wide.write_bytes(save(load_plain(case.model)))
    with boardrun.connect("qemu:cortex-m4") as device:
        model = device.load(narrow)
        assert judge(model, [case])[case.name].kind == "right"
        assert model.compiled.footprint == boardrun.compile(wide, device).footprint
        assert model.compiled.footprint != boardrun.compile(wide, device, kernels="iree").footprint
