"""Quantized ONNX becomes the right int8 layers. NumPy runs those here, and onnxruntime gives the expected values."""

import math

import numpy as np
import pytest

from boardrun.formats.onnx.int8.orders import Order
from boardrun.kernels.int8.layers import Depthwise, Lookup
from support.quantized_onnx import Net, Rewritten, in_onnxruntime


@pytest.fixture(params=["int8", "uint8"])
def net(request):
    return Net(request.param)


def check(net, *outputs, share_off=0.02, step=1):
    """At most that share of each output may be a step off, from ties and from onnxruntime's floats."""
    model = net.model(*outputs)
    rewritten = Rewritten(model)
    for actual, expected in zip(rewritten.run(net.inputs), in_onnxruntime(model, net.inputs), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert len(np.unique(expected)) > min(expected.size // 4, 4)
        errors = np.abs(actual.astype(float) - expected) / step
        assert errors.max() < 1.001
        assert np.count_nonzero(errors > 0.001) <= math.ceil(share_off * errors.size)
    return rewritten


def check_layer(net, stored, *kinds, **limits):
    rewritten = check(net, stored, **limits)
    assert rewritten.kinds == list(kinds)
    assert set(rewritten.left_to_iree) <= ({"Transpose", "Cast", "Add"} if net.dtype == "uint8" else {"Transpose"})
    return rewritten


def convolved(net, real, channels, inputs, name=None):
    return net("Conv", real, net.weights((channels, inputs, 3, 3), 0), pads=[1] * 4, name=name)


def test_an_order_follows_reshapes_and_transposes():
    random = np.random.default_rng(0)
    followed = 0
    for _ in range(300):
        array = np.arange(72)
        order = Order.plain(array.shape)
        for _ in range(3):
            first, second = random.choice([1, 2, 3, 4, 6], 2)
            array = array.reshape(first, -1, second if 72 % (first * second) == 0 else 1)
            axes = random.permutation(3).tolist()
            order = order.transposed(array.shape, axes)
            if order is None:
                break
            array = array.transpose(axes)
            assert order.offsets().tolist() == array.ravel().tolist()
            assert order.is_plain == (array.ravel().tolist() == list(range(72)))
            followed += 1
    assert followed > 500


CONVOLUTIONS = [
    ((1, 3, 7, 6), (5, 3, 3, 2), {}),
    ((2, 3, 7, 6), (5, 3, 3, 3), {"pads": [0, 2, 1, 0], "strides": [2, 1]}),
    ((1, 3, 9, 8), (4, 3, 2, 3), {"dilations": [3, 2], "pads": [4, 1, 0, 2]}),
    ((1, 2, 8, 7), (3, 2, 3, 4), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((1, 2, 8, 7), (3, 2, 3, 4), {"auto_pad": "SAME_LOWER", "strides": [2, 3]}),
    ((1, 2, 8, 7), (3, 2, 3, 4), {"auto_pad": "VALID"}),
    ((1, 5, 6, 6), (5, 1, 3, 3), {"group": 5, "pads": [1] * 4}),
    ((2, 3, 6, 5), (6, 1, 2, 3), {"group": 3}),
    ((2, 3, 20), (4, 3, 5), {"pads": [4, 0], "dilations": [2], "strides": [3]}),
    ((1, 4, 20), (8, 1, 3), {"group": 4}),
]


@pytest.mark.parametrize(("image", "filters", "options"), CONVOLUTIONS)
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("axis", [None, 0])
def test_convolutions(net, image, filters, options, form, axis):
    x = net.stored_input(image)
    weights = net.stored_weights(filters, axis)
    bias = net.random.integers(-9000, 9000, filters[0], np.int32)
    if form == "QDQ":
        operands = (net("DequantizeLinear", *each, axis=0) for each in (x, weights, (bias, x[1] * weights[1])))
        y = net.quantize(net("Conv", *operands, **options), 0.02)[0]
    else:
        y = net("QLinearConv", *x, *weights, *net.parameters(0.02), bias, **options)
    check_layer(net, y, "Depthwise" if "group" in options else "Convolution")


@pytest.mark.parametrize("bounds", [None, (-0.33, 0.61), ("", 0.2), (0.1,)])
def test_float_weights_and_bias_as_training_leaves_them_with_an_activation(net, bounds):
    _, *parameters = net.stored_weights((4,), 0)
    stored = net("QuantizeLinear", net.floats(4, 3, 3, 3) / 3, *parameters, axis=0)
    y = net("Conv", net.real_input((1, 3, 8, 8)), net("DequantizeLinear", stored, *parameters, axis=0), net.floats(4))
    y = net("Clip", y, *(each and np.float32(each) for each in bounds)) if bounds else net("Relu", y)
    check_layer(net, net.quantize(y, 0.02)[0], "Convolution")


@pytest.mark.parametrize("options", [{}, {"transB": 1}, {"transA": 1, "alpha": 0.5, "beta": -2.0}])
@pytest.mark.parametrize("bias", [(7,), (1, 7), ()])
def test_gemm(net, options, bias):
    x = net.real_input((20, 6) if "transA" in options else (6, 20))
    weights = net.weights((7, 20), 0) if "transB" in options else net.weights((20, 7), 1)
    check_layer(net, net.quantize(net("Gemm", x, weights, net.floats(*bias), **options))[0], "Convolution")


@pytest.mark.parametrize("transposed", [0, 1])
def test_qgemm(net, transposed):
    weights = net.stored_weights((7, 20), 0) if transposed else net.stored_weights((20, 7), 1)
    bias = net.random.integers(-9000, 9000, 7, np.int32)
    operands = *net.stored_input((6, 20)), *weights, bias, *net.parameters(0.02)
    check_layer(net, net("com.microsoft.QGemm", *operands, transB=transposed, alpha=0.75), "Convolution")


@pytest.mark.parametrize("shape", [(20,), (6, 20), (2, 3, 20)])
def test_qlinear_matmul(net, shape):
    operands = *net.stored_input(shape), *net.stored_weights((20, 20), 1), *net.parameters(0.02)
    check_layer(net, net("QLinearMatMul", *operands), "Convolution")


def test_a_product_with_transposed_weights_takes_in_its_bias(net):
    y = net("MatMul", net.real_input((2, 3, 20)), net("Transpose", net.weights((7, 20), 0)), name="dense")
    y = net("Relu", net("Add", net.floats(7), y))
    assert check_layer(net, net.quantize(y)[0], "Convolution").launches[0][0] == "dense"


def test_a_bias_after_a_quantizer_is_an_addition_of_a_constant(net):
    y = net.rounded(net("MatMul", net.real_input((3, 20)), net.weights((20, 7))))
    rewritten = check_layer(net, net.quantize(net("Add", y, net.weights((7,))), 0.037)[0], "Convolution", "Add")
    assert rewritten.left_to_iree["Cast"] == 4 * (net.dtype == "uint8")  # two for each of the input and the output


@pytest.mark.parametrize("operator", ["Add", "Sub"])
def test_the_ties_of_an_addition_go_to_even(net, operator):
    y = net(operator, net.real_input((3, 200), 1 / 64), net.real_input((3, 200), 3 / 128))
    check_layer(net, net.quantize(y, 1 / 32)[0], "Add", share_off=0)


def test_qlinear_add(net):
    operands = *net.stored_input((2, 3, 40), 0.0213), *net.stored_input((2, 3, 40), 0.0371), *net.parameters(0.0417)
    check_layer(net, net("com.microsoft.QLinearAdd", *operands), "Add")


POOLS = [
    ((2, 3, 8, 7), {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ((1, 3, 8, 7), {"kernel_shape": [3, 2], "pads": [1, 0, 2, 1]}),
    ((1, 3, 8, 7), {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
    ((1, 3, 8, 7), {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ((2, 3, 21), {"kernel_shape": [4], "strides": [3], "pads": [1, 0], "ceil_mode": 1}),
]


@pytest.mark.parametrize(("image", "options"), [*POOLS, ((1, 3, 9, 9), {"kernel_shape": [2, 2], "dilations": [2, 3]})])
@pytest.mark.parametrize("form", ["QDQ", "integers"])
def test_max_pools(net, image, options, form):
    x, *parameters = net.stored_input(image)
    if form == "QDQ":
        y = net("QuantizeLinear", net("MaxPool", net("DequantizeLinear", x, *parameters), **options), *parameters)
    else:
        y = net("MaxPool", x, **options)
    check_layer(net, y, "MaxPool", share_off=0)


@pytest.mark.parametrize(("image", "options"), POOLS)
@pytest.mark.parametrize("counts_padding", [0, 1])
def test_average_pools(net, image, options, counts_padding):
    y = net("AveragePool", net.real_input(image), count_include_pad=counts_padding, **options)
    check_layer(net, net.quantize(y, 0.0137)[0], "AveragePool")


@pytest.mark.parametrize("is_last", [0, 1])
@pytest.mark.parametrize(
    ("operator", "options"), [("Global", {}), ("", {"kernel_shape": [3, 2], "pads": [1, 1, 0, 1]})]
)
def test_qlinear_pools(net, operator, options, is_last):
    operands = *net.stored_input((2, 6, 5, 7)), *net.parameters(0.0137)
    y = net(f"com.microsoft.QLinear{operator}AveragePool", *operands, channels_last=is_last, **options)
    transposes = check_layer(net, y, "AveragePool").left_to_iree["Transpose"]
    assert (transposes == 0) == bool(is_last)


@pytest.mark.parametrize(("shape", "axes"), [((2, 9, 4, 5), [-1, 2]), ((2, 4, 5, 9), [1, 2]), ((2, 9, 7), [2])])
@pytest.mark.parametrize("keeps", [0, 1])
def test_means_over_an_image(net, shape, axes, keeps):
    y = net("ReduceMean", net.real_input(shape), axes, keepdims=keeps)
    check_layer(net, net.quantize(y, 0.0071)[0], "AveragePool")


@pytest.mark.parametrize("axis", [-1, 1])
def test_softmax(net, axis):
    y = net("Softmax", net.real_input((3, 6, 10), 0.05), axis=axis)
    check_layer(net, net.quantize(y, 1 / 256, -128)[0], "Softmax")


def test_qlinear_softmax(net):
    operands = *net.stored_input((9, 10), 0.05), *net.parameters(1 / 256, -128)
    check_layer(net, net("com.microsoft.QLinearSoftmax", *operands, axis=-1, opset=13), "Softmax")


@pytest.mark.parametrize(
    ("operator", "options"),
    [("HardSigmoid", {"alpha": 0.3}), ("HardSwish", {}), ("LeakyRelu", {"alpha": 0.2}), ("Sigmoid", {}), ("Tanh", {})],
)
def test_a_function_is_a_table_in_any_order_of_elements(net, operator, options):
    y = net.rounded(convolved(net, net.real_input((1, 3, 9, 9)), 4, 3), 0.031)
    y = net.quantize(net(operator, y, **options), 0.0093)[0]
    assert check_layer(net, y, "Convolution", "Lookup").kept == [False, True]


def test_a_qlinear_function(net):
    operands = *net.stored_input((300,)), *net.parameters(0.0093)
    check_layer(net, net("com.microsoft.QLinearLeakyRelu", *operands, alpha=0.1), "Lookup")


def test_a_function_is_an_addition_on_a_core_without_lookups(net):
    model = net.model(net.quantize(net("Tanh", net.real_input((300,))), 0.0093)[0])
    rewritten = Rewritten(model, serves=lambda layer: not isinstance(layer, Lookup))
    assert rewritten.kinds == ["Add"]
    np.testing.assert_array_equal(rewritten.run(net.inputs)[0], in_onnxruntime(model, net.inputs)[0])


def features(net, channels=4, scale=0.031, batch=1):
    return net.rounded(convolved(net, net.real_input((batch, 3, 6, 5)), channels, 3), scale)


@pytest.mark.parametrize("gate", ["Sigmoid", "HardSigmoid"])
def test_a_tensor_times_its_own_gate_is_one_table(net, gate):
    x = features(net)
    y = net.rounded(net("Mul", x, net.rounded(net(gate, x), 1 / 255, -128)), 0.031)
    y = net("Div", net("Sub", np.float32(1), y), np.float32(1.5))
    check_layer(net, net.quantize(y, 0.03)[0], "Convolution", "Lookup")


def test_a_tensor_and_its_transposition_are_no_table(net):
    x = net.real_input((9, 9))
    check_layer(
        net, net.quantize(net("Mul", x, net("Transpose", net.rounded(net("Tanh", x)))))[0], "Lookup", "Multiply"
    )


@pytest.mark.parametrize(("batch", "shape"), [(2, (2, 4, 1, 1)), (1, (4, 1, 1)), (2, (2, 4, 6, 5))])
@pytest.mark.parametrize("order", [1, -1])
def test_a_multiplication(net, batch, shape, order):
    operands = features(net, batch=batch), net.real_input(shape, 0.004)
    check_layer(net, net.quantize(net("Mul", *operands[::order]), 0.02)[0], "Convolution", "Multiply")


MOVES = {
    "channels joined": lambda net, x: net("Concat", x, features(net, 3, 0.053), x, axis=1),
    "rows joined": lambda net, x: net("Concat", features(net), x, axis=-2),
    "pixels joined": lambda net, x: net(
        "Reshape", net("Concat", *(net("Reshape", each, [1, 4, 30]) for each in (x, x)), axis=2), [1, 4, 12, 5]
    ),
    "sliced": lambda net, x: net("Slice", x, [1, -4], [3, 99], [1, -1], [1, 2]),
    "split": lambda net, x: net("Concat", *net.outputs("Split", 2, x, [1, 3], axis=1)[::-1], axis=1),
    "doubled": lambda net, x: net("Resize", x, "", np.float32([1, 1, 2, 3])),
}


@pytest.mark.parametrize("case", MOVES)
def test_elements_are_moved_as_bytes_with_their_channels_last(case):
    net = Net()
    moved = net.rounded(MOVES[case](net, features(net)), 0.04)
    channels = {"channels joined": 11, "sliced": 2}.get(case, 4)
    rewritten = check(net, net.quantize(net("Conv", moved, net.weights((1, channels, 1, 1))), 0.005)[0], share_off=0.05)
    assert not {"DequantizeLinear", "QuantizeLinear"} & set(rewritten.left_to_iree)
    assert rewritten.left_to_iree["Transpose"] == len(net.inputs)


@pytest.mark.parametrize(
    ("scale", "options"),
    [(2.0, {"mode": "linear"}), (2.1, {}), (2.0, {"nearest_mode": "ceil"}), (3.0, {"nearest_mode": "floor"})],
)
def test_a_resize_that_does_not_just_repeat_stays_in_floats(scale, options):
    net = Net()
    y = net("Resize", features(net), "", np.float32([1, 1, scale, scale]), **options)
    model = net.model(net.quantize(y)[0])
    assert Rewritten(model).left_to_iree["DequantizeLinear"] == 1


@pytest.mark.parametrize(("pads", "axes"), [([0, 0, 0, 2, 0, 0, 1, 3], ""), ([2, 1], [-2]), ([1, 2], [1])])
def test_padding_alone(net, pads, axes):
    y = net("Pad", net.real_input((2, 3, 5, 4)), pads, "", axes)
    check_layer(net, net.quantize(y, 0.0137)[0], "Depthwise", "AveragePool")


@pytest.mark.parametrize("form", ["floats", "integers", "another value"])
def test_padding_with_zeros_joins_the_next_convolution(net, form):
    x, scale, zero_point = net.stored_input((1, 3, 6, 5))
    pads = [0, 0, 0, 4, 0, 0, 1, 2]
    if form == "floats":
        y = net("Pad", net("DequantizeLinear", x, scale, zero_point), pads)
    else:
        filling = zero_point if form == "integers" else net.parameters(1, 90)[1]
        y = net("DequantizeLinear", net("Pad", x, pads, filling), scale, zero_point)
    y = net.quantize(convolved(net, y, 4, 3, "padded"), 0.02)[0]
    kinds = ["Depthwise"] * (form == "another value")
    assert check_layer(net, y, *kinds, "Convolution").launches[-1][0] == "padded"


def test_a_residual_network_converts_only_its_input_and_its_output(net):
    x = net.rounded(net.input(net.floats(2, 3, 6, 5)), 0.02)
    first = net.rounded(net("Relu", convolved(net, x, 4, 3, "first")), 0.0113)
    second = net.rounded(convolved(net, first, 4, 4, "second"), 0.0171)
    total = net.rounded(net("Add", first, second, name="sum"), 0.0213, 3)
    pooled = net.rounded(net("MaxPool", total, kernel_shape=[2, 2], name="pool"), 0.0213, 3)
    flat = net.rounded(net("Flatten", pooled), 0.0213, 3)
    y = net.rounded(net("Gemm", flat, net.weights((9, 80), 0), transB=1, name="dense"))
    rewritten = check(net, y, step=0.05)
    assert [name for name, _ in rewritten.launches] == ["first", "second", "sum", "pool", "dense"]
    assert rewritten.kept == [False, False, False, False, True]
    flips = {"Cast": 2, "Add": 1} if net.dtype == "uint8" else {}
    assert rewritten.left_to_iree == {"QuantizeLinear": 1, "Transpose": 1, "DequantizeLinear": 1} | flips
    assert max(math.prod(tensor.dims) for tensor in rewritten.graph.initializer) <= 4  # no weights are left


def test_a_model_from_tensorflow_transposes_nothing(net):
    y = net.input(net.floats(1, 6, 5, 3))
    for _ in range(2):
        y = net.rounded(net("Transpose", y, perm=[0, 3, 1, 2]), 0.02, 5)
        y = net("Transpose", net.rounded(convolved(net, y, 3, 3), 0.02, 5), perm=[0, 2, 3, 1])
    rewritten = check(net, y, step=0.02)
    assert rewritten.kinds == ["Convolution"] * 2
    assert rewritten.left_to_iree == {"QuantizeLinear": 1, "DequantizeLinear": 1}


def test_one_channel_and_one_pixel_need_no_transpose():
    net = Net()
    y = net("Conv", net.real_input((2, 1, 4, 3)), net.weights((9, 1, 4, 3)))
    assert not check_layer(net, net.quantize(y)[0], "Convolution").left_to_iree


def test_a_pool_and_a_reshape_may_come_before_the_quantizer(net):
    y = net("Relu", convolved(net, net.real_input((1, 3, 6, 6)), 4, 3))
    y = net("Reshape", net("MaxPool", y, kernel_shape=[2, 2]), [1, 10, 10])
    check_layer(net, net.quantize(y, 0.02)[0], "Convolution", "MaxPool")


@pytest.mark.parametrize(
    ("scale", "is_output", "kinds"), [(0.02, False, []), (0.02, True, ["MaxPool"]), (0.0137, False, ["AveragePool"])]
)
def test_an_activation_between_quantizers_stays_in_integers(net, scale, is_output, kinds):
    stored = net.quantize(convolved(net, net.real_input((1, 3, 6, 6)), 4, 3, "first"), 0.02, 7)
    y = net.quantize(net("Relu", net("DequantizeLinear", *stored)), scale, 7)[0]
    rewritten = check(net, y, *stored[:is_output])
    assert rewritten.kinds == ["Convolution", *kinds]
    assert rewritten.launches[0][0] == "first"
    assert "Relu" not in rewritten.left_to_iree


def test_a_clip_of_integers_joins_its_layer(net):
    y = net.quantize(convolved(net, net.real_input((1, 3, 6, 6)), 4, 3), 0.02)[0]
    check_layer(net, net("Clip", y, net.parameters(1, -8)[1], net.parameters(1, 7)[1]), "Convolution")


@pytest.mark.parametrize("order", [1, -1])
def test_an_addition_of_tensors_in_different_orders(net, order):
    x = net.real_input((2, 3, 6, 5))
    operands = [x, net.rounded(convolved(net, x, 3, 3))][::order]
    rewritten = check_layer(net, net.quantize(net("Sub", *operands), 0.0413)[0], "Convolution", "Add")
    assert rewritten.left_to_iree["Transpose"] == 2  # the two layers share that of the input


@pytest.mark.parametrize("shape", [[6, 4, 5], [4, 6, 5], [2, 3, 20], [1, 4, 30]])
def test_any_reshape_and_transpose_may_stand_between_layers(net, shape):
    y = net.rounded(convolved(net, net.real_input((1, 3, 6, 5)), 4, 3))
    y = net("Transpose", net("Reshape", y, shape), perm=[1, 0, 2])
    y = net("MatMul", y, net.weights((shape[2], 7)))
    check_layer(net, net.quantize(y)[0], "Convolution", "Convolution")


def test_an_operator_of_irees_between_two_layers(net):
    y = net.rounded(net("Sin", net.rounded(convolved(net, net.real_input((1, 3, 6, 5)), 4, 3))), 0.01)
    rewritten = check(net, net.quantize(convolved(net, y, 2, 4))[0])
    assert rewritten.kinds == ["Convolution"] * 2
    assert rewritten.kept == [True, True]


def test_a_layer_whose_floats_are_an_output_too_is_still_launched():
    net = Net()
    real = net("Conv", net.real_input((1, 3, 6, 5)), net.weights((4, 3, 1, 1)))
    rewritten = check(net, net.quantize(real, 0.01)[0], real)
    assert (rewritten.kinds, rewritten.left_to_iree["Conv"]) == (["Convolution"], 1)


def test_a_layer_whose_input_is_constant_is_left_for_iree_to_fold():
    net = Net()
    table = net("DequantizeLinear", net.integers((1, 3, 6, 5)), *net.parameters(0.02))
    offsets = net.rounded(net("Conv", table, net.weights((4, 3, 1, 1)), name="offsets"))
    features = net.rounded(convolved(net, net.real_input((1, 3, 6, 5)), 4, 3, name="features"))
    rewritten = check(net, net.quantize(net("Add", features, offsets, name="sum"))[0])
    assert rewritten.launches == [("features", "Convolution"), ("sum", "Add")]


def test_a_layer_without_a_kernel_stays_with_iree():
    net = Net()
    y = net.rounded(convolved(net, net.real_input((1, 3, 6, 5)), 4, 3))
    model = net.model(net.quantize(net("Conv", y, net.weights((4, 1, 3, 3)), group=4))[0])
    rewritten = Rewritten(model, serves=lambda layer: not isinstance(layer, Depthwise))
    assert (rewritten.kinds, rewritten.left_to_iree["Conv"]) == (["Convolution"], 1)
    assert np.abs(rewritten.run(net.inputs)[0].astype(int) - in_onnxruntime(model, net.inputs)[0]).max() <= 1


def shared_floats(net, x):
    y = convolved(net, x, 4, 4)
    return net("Mul", y, net.rounded(y))


DECLINED = {
    "groups": lambda net, x: net("Conv", x, net.weights((4, 2, 3, 3)), group=2),
    "float weights": lambda net, x: net("Conv", x, net.floats(4, 4, 3, 3)),
    "weights that are an input": lambda net, x: net("Conv", x, net.real_input((4, 4, 3, 3))),
    "a scale for each input channel": lambda net, x: net("Conv", x, net.weights((4, 4, 3, 3), 1)),
    "three dimensions": lambda net, x: net("Conv", net("Unsqueeze", x, [2]), net.weights((4, 4, 1, 3, 3))),
    "a bias past 32 bits": lambda net, x: net("Conv", x, net.weights((4, 4, 3, 3)), net.floats(4) * 1e9),
    "a bias that is finer than the sums": lambda net, x: net(
        "Conv", net.real_input((1, 4, 6, 6), 100), net.weights((4, 4, 1, 1)), net.floats(4)
    ),
    "a negative alpha": lambda net, x: net("Gemm", net("Flatten", x), net.weights((144, 3)), alpha=-1.0),
    "a bias for each row": lambda net, x: net("Gemm", net.real_input((3, 8)), net.weights((8, 3)), net.floats(3, 1)),
    "a batch of weights": lambda net, x: net("MatMul", x, net.weights((4, 6, 6))),
    "broadcasting": lambda net, x: net("Add", x, net.real_input((4, 1, 1))),
    "a factor for each pixel": lambda net, x: net("Mul", x, net.real_input((6, 6))),
    "a mean over channels": lambda net, x: net("ReduceMean", x, [1]),
    "another scale of a softmax": lambda net, x: net("Softmax", x),
    "two divisors for one count": lambda net, x: net(
        "AveragePool", x, kernel_shape=[3, 3], strides=[3, 2], pads=[1, 0, 0, 0], ceil_mode=1, count_include_pad=1
    ),
    "padding with another value": lambda net, x: net("Pad", x, [0, 0, 1, 1] * 2, np.float32(1)),
    "padding by reflection": lambda net, x: net("Pad", x, [0, 0, 1, 1] * 2, mode="reflect"),
    "padding that cuts": lambda net, x: net("Pad", x, [0, 0, 1, -1] * 2),
    "padding that is clamped": lambda net, x: net("Clip", net("Pad", net("Sin", x), [0, 0, 1, 1] * 2), np.float32(0.5)),
    "floats that are needed anyway": shared_floats,
}


@pytest.mark.parametrize("case", DECLINED)
def test_what_a_layer_cannot_say_stays_with_iree(case):
    net = Net()
    y = DECLINED[case](net, net.real_input((1, 4, 6, 6)))
    assert not Rewritten(net.model(net.quantize(y)[0])).launches


def test_open_sizes_stay_with_iree():
    net = Net()
    model = net.model(net.quantize(convolved(net, net.real_input((1, 3, 6, 5)), 4, 3))[0])
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    assert not Rewritten(model).launches
