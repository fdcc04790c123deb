"""The operators of a TFLite file that LiteRT's own kernels lack, against NumPy."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT

from support.tflite_models import Writer

pytestmark = pytest.mark.long

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((2, 2, 3, 5)).astype("f4")
P = abs(A) + np.float32(0.5)
WHOLE = RANDOM.integers(-99, 99, (2, 3, 5), "i4")
LOW, HIGH = np.array(-0.5, "f4"), np.array(0.75, "f4")
AT = [np.array(start, "i4") for start in (0, 9, -3)]
UPDATED = A.copy()
UPDATED[:1, 1:, :2] = B[:1, :2, :2]
COMPARISONS = np.equal, np.not_equal, np.greater_equal, np.greater, np.less_equal, np.less
PRODUCT = {
    "lhsBatchingDimensions": [1],
    "rhsBatchingDimensions": [2],
    "lhsContractingDimensions": [2],
    "rhsContractingDimensions": [0],
}
# An operator's name, its inputs, its output, and its options.
OPERATORS = [
    ("ABS", [A], abs(A), {}),
    ("CONVERT", [9 * A], (9 * A).astype("i4"), {}),
    ("COSINE", [A], np.cos(A), {}),
    ("DIVIDE", [A, P], A / P, {}),
    ("DIVIDE", [WHOLE, abs(WHOLE) % 7 + 1], np.trunc(WHOLE / (abs(WHOLE) % 7 + 1)).astype("i4"), {}),
    ("EXPONENTIAL", [A], np.exp(A), {}),
    ("FLOOR", [A], np.floor(A), {}),
    ("LOG", [P], np.log(P), {}),
    ("LOGISTIC", [A], 1 / (1 + np.exp(-A)), {}),
    ("NEGATE", [A], -A, {}),
    ("OR", [A > 0, B > 0], (A > 0) | (B > 0), {}),
    ("POWER", [P, B], P**B, {}),
    ("RSQRT", [P], P**-0.5, {}),
    ("SELECT", [A > 0, A, B], np.where(A > 0, A, B), {}),
    ("SUBTRACT", [A, B], A - B, {}),
    ("TANH", [A], np.tanh(A), {}),
    ("CLAMP", [LOW, A, HIGH], A.clip(LOW, HIGH), {}),
    ("RESHAPE", [A], A.reshape(5, 6), {}),
    ("TRANSPOSE", [A], A.transpose(2, 0, 1), {"permutation": [2, 0, 1]}),
    ("CONCATENATE", [A, B], np.concatenate([A, B], 1), {"dimension": 1}),
    ("SLICE", [A], A[:, 1:, 1::2], {"startIndices": [0, 1, 1], "limitIndices": [2, 3, 5], "strides": [1, 1, 2]}),
    ("BROADCAST_IN_DIM", [A[0]], np.repeat(A[0].T[:, None], 4, 1), {"broadcastDimensions": [2, 0]}),
    ("BROADCAST_IN_DIM", [LOW], np.full((2, 3), LOW), {"broadcastDimensions": []}),
    ("IOTA", [], np.float32([[0, 0, 0], [1, 1, 1]]), {"iotaDimension": 0}),
    ("DOT_GENERAL", [A, B.transpose(2, 0, 1)], np.einsum("ibk,jbk->bij", A, B), PRODUCT),
    ("DYNAMIC_SLICE", [A, *AT], A[:1, 1:, :2], {"sliceSizes": [1, 2, 2]}),
    ("DYNAMIC_UPDATE_SLICE", [A, B[:1, :2, :2], *AT], UPDATED, {}),
    ("REDUCE", [A, HIGH], A.sum((0, 2)) + HIGH, {"dimensions": [0, 2], "bodySubgraphIndex": 1}),
    ("REDUCE", [A, HIGH], A.max(1, initial=HIGH), {"dimensions": [1], "bodySubgraphIndex": 2}),
    *(
        ("COMPARE", [A.round(), B.round()], holds(A.round(), B.round()), {"comparisonDirection": direction})
        for direction, holds in enumerate(COMPARISONS)
    ),
]


def test_each_operator_of_stablehlo_computes_its_definition(local_device, tmp_path):
    writer = Writer()
    given, returned = [], []
    for name, arrays, expected, options in OPERATORS:
        inputs = [writer.tensor(name, array.shape, array.dtype.name) for array in arrays]
        returned.append(writer.tensor(name, expected.shape, expected.dtype.name))
        kind = f"Stablehlo{name.title().replace('_', '')}" if options else None
        writer.operator(f"STABLEHLO_{name}", inputs, returned[-1:], kind, **options)
        given += inputs
    writer.end_graph(given, returned)
    for name in ("ADD", "MAXIMUM"):
        first, second, result = (writer.tensor("", []) for _ in range(3))
        writer.operator(f"STABLEHLO_{name}", [first, second], [result])
        writer.end_graph([first, second], [result])
    path = tmp_path / "net.tflite"
    path.write_bytes(writer.content())

    model = local_device.load(path, verify=False)
    outputs = model.run(*(array for _, arrays, _, _ in OPERATORS for array in arrays)).outputs
    for found, (name, _, expected, _) in zip(outputs, OPERATORS, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=name, strict=True)


def test_casts_of_uint64_follow_the_rules_of_the_other_types(local_device, tmp_path):
    highest = 2**64 - 1
    casts = [
        (np.uint64([257, 2**63, highest]), np.float32([257, 2.0**63, 2.0**64])),
        (np.uint64([257, 2**63, highest]), np.int8([1, 0, -1])),
        (np.int32([7, -1]), np.uint64([7, highest])),
        (np.float32([-3, 2.9, 2.0**63, 1e30, np.nan]), np.array([0, 2, 2**63, highest, highest], "u8")),
    ]
    writer = Writer()
    given = [writer.tensor("x", source.shape, source.dtype.name) for source, _ in casts]
    returned = [writer.tensor("y", target.shape, target.dtype.name) for _, target in casts]
    for x, y in zip(given, returned, strict=True):
        writer.operator("CAST", [x], [y])
    path = tmp_path / "net.tflite"
    path.write_bytes(writer.end_graph(given, returned).content())

    outputs = local_device.load(path, verify=False).run(*(source for source, _ in casts)).outputs
    for found, (_, expected) in zip(outputs, casts, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("padding", "taps", "size"), [(1, 2, 8), (2, 3, 9)])
def test_mediapipes_transposed_convolution_is_that_of_xnnpack(local_device, tmp_path, padding, taps, size):
    writer = Writer()
    x, y = writer.tensor("x", [1, 4, 4, 3]), writer.tensor("y", [1, size, size, 2])
    weights = writer.tensor("weights", [2, taps, taps, 3], data=RANDOM.standard_normal((2, taps, taps, 3)))
    bias = writer.tensor("bias", [2], data=[1, -2])
    writer.operator("CUSTOM", [x, weights, bias], [y], custom="Convolution2DTransposeBias")
    writer.last.customOptions = list(struct.pack("<3i", padding, 2, 2))
    path = tmp_path / "net.tflite"
    path.write_bytes(writer.end_graph([x], [y]).content())
    image = RANDOM.standard_normal((1, 4, 4, 3)).astype("f4")

    litert = LiteRT(model_path=str(path))
    litert.allocate_tensors()
    litert.set_tensor(x, image)
    litert.invoke()
    np.testing.assert_allclose(local_device.load(path).run(image).outputs[0], litert.get_tensor(y), atol=1e-5)
