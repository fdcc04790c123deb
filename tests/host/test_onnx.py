"""ONNX models through a real agent, against ONNX Runtime or NumPy."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from boardrun import InputError, ModelError
from boardrun.compiler.build import compile_model
from boardrun.formats.onnx import reader
from boardrun.formats.onnx.shapes import fix_numbered_sizes
from boardrun.formats.onnx.values import shape_of
from boardrun_proto.signature import Argument, Signature

pytestmark = pytest.mark.slow
value, node = helper.make_tensor_value_info, helper.make_node
F32 = TensorProto.FLOAT


def make_model(nodes, inputs, outputs, constants=None, *, name="net", opset=17, ir_version=8):
    initializers = [numpy_helper.from_array(array, key) for key, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, name, inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)


def save(model, folder, **options):
    onnx.save(model, folder / "net.onnx", **options)
    return folder / "net.onnx"


def check_against_onnxruntime(model, path, inputs):
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    np.testing.assert_array_equal(model.run(inputs).outputs[0], expected, strict=True)


def test_the_vmfb_alone_knows_names_signedness_and_links(local_device, tmp_path):
    a, b, total = 'a"}, %x: \\', "größe\n", "输出"
    u8 = TensorProto.UINT8
    inputs = [value(a, u8, ["batch", "?"]), value(b, u8, ["batch", "None"])]
    nodes = [node("Concat", [a, b], [total], axis=1)]
    path = save(make_model(nodes, inputs, [value(total, u8, ["batch", -1])], name=""), tmp_path)
    renamed = {"main": Signature("main", (Argument(""), Argument("")), (Argument("joined"),))}
    model = local_device.load(compile_model(path, local_device.info.target, (), renamed).read_bytes())
    assert model.functions["main"] == Signature(
        "main",
        (Argument(a, ("batch", None), "uint8"), Argument(b, ("batch", None), "uint8")),
        (Argument("joined", ("batch", None), "uint8"),),
    )
    check_against_onnxruntime(model, path, {a: np.full((2, 3), 200, "u1"), b: np.full((2, 1), 7, "u1")})
    with pytest.raises(InputError, match="with batch = 2"):
        model.run(np.zeros((2, 3), "u1"), np.zeros((3, 3), "u1"))


def test_an_old_model_with_an_initializer_among_its_inputs_stays_f64(local_device, tmp_path):
    f64 = TensorProto.DOUBLE
    nodes = [node("Add", ["x", "tiny"], ["sum"]), node("Unsqueeze", ["sum"], ["y"], axes=[0])]
    inputs, outputs = [value("tiny", f64, [2]), value("x", f64, [2])], [value("y", f64, [1, 2])]
    constants = {"tiny": np.array([1e-12, 2e-12])}
    path = save(make_model(nodes, inputs, outputs, constants, opset=7, ir_version=3), tmp_path)
    model = local_device.load(path)
    assert str(model.functions["net"]) == "net(x: float64[2]) -> (y: float64[1, 2])"
    check_against_onnxruntime(model, path, {"x": np.ones(2)})


def test_sizes_left_over_from_a_fixed_batch_are_not_believed(local_device, tmp_path):
    nodes = [node("Neg", ["x"], ["negated"]), node("Relu", ["negated"], ["y"])]
    source = make_model(nodes, [value("x", F32, [None, 2])], [value("y", F32, [1, 2])])
    source.graph.value_info.append(value("negated", F32, [1, 2]))
    path = save(source, tmp_path)
    check_against_onnxruntime(local_device.load(path), path, {"x": -np.arange(6, dtype="f4").reshape(3, 2)})


def test_a_size_that_depends_on_the_data_stays_dynamic(local_device, tmp_path):
    x = value("x", F32, [3])
    source = make_model([node("NonZero", ["x"], ["y"])], [x], [value("y", TensorProto.INT64, [1, 2]), x])
    indices, passed_through = local_device.load(save(source, tmp_path)).run(np.ones(3, "f4")).outputs
    assert (indices.tolist(), passed_through.tolist()) == ([[0, 1, 2]], [1, 1, 1])


def test_axes_given_as_an_input_are_read_at_each_call(local_device, tmp_path):
    inputs = [value("x", F32, [3, 2]), value("axes", TensorProto.INT64, [1])]
    path = save(make_model([node("ReduceSum", ["x", "axes"], ["y"])], inputs, [value("y", F32, [3, 1])]), tmp_path)
    model = local_device.load(path)
    for axis in 1, 0, -1:
        check_against_onnxruntime(model, path, {"x": counting(3, 2), "axes": np.array([axis])})
    with pytest.raises((InputError, ModelError), match="distinct axes of a tensor of rank 2"):
        model.run(counting(3, 2), np.array([2]))


@pytest.mark.long
def test_external_data_is_part_of_the_cache_key(local_device, tmp_path, monkeypatch):
    weights = np.arange(4, dtype="f4")
    nodes = [node("Mul", ["x", "w"], ["y"])]
    source = make_model(nodes, [value("x", F32, [4])], [value("y", F32, [4])], {"w": weights})
    path = save(source, tmp_path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    for factor in (1, 2):
        (weights * factor).tofile(tmp_path / "weights.bin")
        (output,) = local_device.load(path).run(np.ones(4, "f4")).outputs
        np.testing.assert_array_equal(output, weights * factor)
    target = local_device.info.target
    with monkeypatch.context() as patch:
        patch.delattr("subprocess.run")  # a hit runs nothing
        assert compile_model(path, target).exists()
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ModelError, match=r"weights\.bin is missing"):
        local_device.load(path)


@pytest.mark.parametrize(("producer", "expected"), [("pytorch", ["0", "1", 64]), ("tf2onnx", ["0", "1", "64"])])
def test_only_pytorch_names_a_fixed_size_by_its_number(producer, expected):
    given = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["0", "1", "64"])
    model = onnx.helper.make_model(onnx.helper.make_graph([], "net", [given], [given]), producer_name=producer)
    fix_numbered_sizes(model)
    assert shape_of(model.graph.input[0].type.tensor_type) == expected


def load_text(device, folder, graph):
    path = save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> net {graph}'), folder)
    return device.load(path), path


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype="f4").reshape(shape)


def test_dynamic_sizes_broadcast_or_are_refused(local_device, tmp_path):
    graph = "(float[N] x, float[M] z) => (float[N] y) <float[N] t> {t = Neg(z) y = Add(x, t)}"
    model, path = load_text(local_device, tmp_path, graph)
    for n, m in (4000, 3), (2, 3):
        with pytest.raises((InputError, ModelError), match='Add in "y": expected sizes that are equal or 1'):
            model.run(counting(n), counting(m))
    for n, m in (4, 1), (1, 4), (4, 4), (1, 1), (0, 1):
        check_against_onnxruntime(model, path, {"x": counting(n), "z": counting(m)})


@pytest.mark.parametrize(
    ("graph", "x", "z"),
    [
        ("(float[A,3] x, float[B,3] z) => (float[A,3] y) {y = Mul(x, z)}", (2, 3), (1, 3)),
        ("(float[?] x, float[2,4] z) => (float[2,4] y) {c = Less(x, z) y = Where(c, x, z)}", (1,), (2, 4)),
        ("(float[A,2,3] x, float[B,3,2] z) => (float[A,2,2] y) {y = MatMul(x, z)}", (1, 2, 3), (4, 3, 2)),
        ("(float[A] x, float[B,C] z) => (float[B,C] y) {s = Shape(z) y = Expand(x, s)}", (1,), (2, 4)),
        ("(float[A,A] x, float[B,C] z) => (float[A,A] y) {y = Gemm(x, x, z)}", (3, 3), (1, 3)),
        ('(float[A,3] x, float[B,3] z) => (float[B] y) {y = Einsum<equation="ij,ij->i">(x, z)}', (1, 3), (4, 3)),
    ],
    ids=["Mul", "Where", "MatMul", "Expand", "Gemm", "Einsum"],
)
@pytest.mark.long
def test_a_dynamic_size_of_one_is_stretched(local_device, tmp_path, graph, x, z):
    check_against_onnxruntime(*load_text(local_device, tmp_path, graph), {"x": counting(*x), "z": counting(*z)})


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, z)",
        "y = Concat<axis=0>(x, z)",
        "y = Max(x, z)",
        "s = Shape(z) y = Expand(x, s)",
        "y = Gemm<transB=1>(x, x, z)",
    ],
)
def test_sizes_that_do_not_fit_fail_the_run(local_device, tmp_path, body):
    model, _ = load_text(local_device, tmp_path, f"(float[A,B] x, float[C,D] z) => (float[?,?] y) {{{body}}}")
    with pytest.raises((InputError, ModelError), match="sizes"):
        model.run(counting(2, 3), counting(4, 5))


def test_a_size_that_was_broadcast_before_meets_its_parts_again(local_device, tmp_path):
    graph = """(float[A] x, float[B] z, float[C] w) => (float[A] y)
        {xz = Add(x, z) again = Mul(xz, x) xw = Add(x, w) y = Sub(again, xw)}"""
    model, path = load_text(local_device, tmp_path, graph)
    for sizes in (4, 1, 1), (1, 4, 1), (1, 1, 4):
        check_against_onnxruntime(model, path, dict(zip("xzw", map(counting, sizes), strict=True)))


def test_uint8_division_is_unsigned(local_device, tmp_path):
    graph = """(uint8[3] x, uint8[3] z) => (uint8[9] y)
        {q = Div(x, z) r = Mod(x, z) f = Mod<fmod=1>(x, z) y = Concat<axis=0>(q, r, f)}"""
    inputs = {"x": np.array([200, 3, 255], "u1"), "z": np.array([3, 200, 2], "u1")}
    check_against_onnxruntime(*load_text(local_device, tmp_path, graph), inputs)


def test_a_stale_size_of_an_intermediate_is_not_believed(local_device, tmp_path):
    graph = """(float[N] x) => (float[N] y) <int64[1,1] found, float[1,1] cast>
        {found = NonZero(x) cast = Cast<to=1>(found) total = ReduceSum<keepdims=0>(cast) y = Mul(x, total)}"""
    check_against_onnxruntime(*load_text(local_device, tmp_path, graph), {"x": np.ones(4, "f4")})


def test_powers_of_negative_numbers_and_zero(local_device, tmp_path):
    graph = """(float[7] x, float[7] z) => (float[21] y) <float four = {4}, float three = {3}>
        {a = Pow(x, z) b = Pow(x, four) c = Pow(x, three) y = Concat<axis=0>(a, b, c)}"""
    inputs = {"x": np.array([-2, -1.5, 0, 0, 2, -2, -2], "f4"), "z": np.array([3, 2, 0, 2, 0.5, 0.5, -1], "f4")}
    check_against_onnxruntime(*load_text(local_device, tmp_path, graph), inputs)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    ("shape", "is_padded"), [((1, 3, 9, 8), False), ((None, 3, 9, 8), False), ((1, 3, 2, 8), True)]
)
def test_a_pool_of_fixed_sizes_is_padded_only_if_its_window_overhangs(tmp_path, operator, shape, is_padded):
    pool = node(operator, ["x"], ["y"], kernel_shape=[3, 3], strides=[2, 2])
    path = save(make_model([pool], [value("x", F32, ["n", 3, "h", "w"])], [value("y", F32, [None] * 4)]), tmp_path)
    text = str(reader.read(path, {"net": [shape]}, None).module)
    assert ("onnx.Pad" in text or "call @" in text) == is_padded
