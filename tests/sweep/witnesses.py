"""For each repair, a case that shows its fault: one of the sweep's seed 0, of ONNX's node tests, or of `OWN_CASES`."""

import numpy as np
import onnx.parser

from support.tflite_models import Writer, one_operator
from sweep.drawing import Case

WITNESSES = {
    "onnx": {
        "keeps sums in 16 bits": "onnx ReduceL1 long_sum float16 0",
        "compares unsigned as signed": "onnx MaxPool pool uint8 25",
        "lacks CastLike's options": "test_castlike_FLOAT8E5M2_to_FLOAT16",
        "lacks casts of wide unsigned types and 8-bit floats, and casts a float to uint8 as if to int8": (
            "onnx Cast cast float32 0"
        ),
        "skips a rounding to bfloat16": "cast through bfloat16",
        "lacks casts to int16": "cast to int16",
        "lacks BitCast": "test_bitcast_uint32_to_int32",
        "takes an unsigned number's sign off": "onnx Abs plain uint8 3",
        "cannot negate wide integers": "onnx Neg plain int32 4",
        "divides unsigned as signed": "onnx Div division uint64 16",
        "has wrong remainders": "onnx Mod division uint16 15",
        "has wrong powers of integers, and of mixed types": "onnx Pow power int32 12",
        "shifts too far": "onnx BitShift long_shift uint64 10",
        "clips unsigned as signed": "onnx Clip clip uint32 20",
        "broadcasts only two inputs": "onnx Mean variadic float32 0",
        "gives a NaN the sign 0": "sign of a NaN",
        "lacks Log1p": "test_log1p_small_inputs_float32",
        "lacks Expm1": "test_expm1_float64",
        "loses a small Gelu": "test_geglu_tanh",
        "mistakes an empty list of axes": "onnx ReduceLogSumExp reduction float32 2",
        "guesses computed axes": "onnx ReduceLogSum reduction float32 0",
        "lacks products and truth values": "test_reduce_prod_negative_axes_keepdims_example",
        "lacks an integer mean": "onnx ReduceMean reduction int32 4",
        "overflows in a sum of exponentials": "onnx ReduceLogSumExp infinities float32 0",
        "loses a logarithm near 0": "test_logsoftmax_small_log_probability_float32_axis_0",
        "needs a running sum's axis": "onnx CumSum running_sum float32 0",
        "lacks CumProd": "test_cumprod_2d_negative_axis",
        "finds no extreme in dynamic or unsigned rows": "onnx ArgMin position int32 9",
        "needs a constant k, and signed numbers": "onnx TopK top uint8 10",
        "guesses dynamic sizes in a reshape": "test_reshape_zero_and_negative_dim",
        "guesses the axes to squeeze": "onnx Squeeze squeeze uint8 3",
        "cannot squeeze a dynamic axis beside a static one": "squeeze beside a static axis",
        "guesses the axes to add": "onnx Unsqueeze unsqueeze int64 5",
        "lacks computed axes and backward slices": "onnx Slice slices bool 16",
        "does not check that parts add up": "parts that do not add up",
        "lacks most kinds of padding": "onnx Pad pad bool 15",
        "expands only static shapes of one rank": "onnx Expand computed_from_shape float32 6",
        "misreads these functions": "onnx CenterCropPad crop float32 1",
        "ignores the order of blocks": "onnx SpaceToDepth blocks uint8 5",
        "lacks a scattered mean": "test_scatter_elements_mean_integer",
        "lets an index run on into the next row": "point past a row",
        "scatters elements wrongly": "test_scatter_elements_with_reduction_min",
        "lacks TensorScatter": "onnx TensorScatter cache float32 2",
        "lacks most of OneHot": "test_onehot_negative_indices",
        "lacks ReverseSequence": "test_reversesequence_time",
        "takes the wrong slices": "onnx Compress compress float32 0",
        "has wrong indices of maxima": "onnx MaxPool pool int8 19",
        "pads a maximum wrongly": "onnx MaxPool pool float32 0",
        "meets a mean that has no agreed answer": (
            "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
        ),
        "miscounts a mean at the edge": "onnx AveragePool pool float16 16",
        "has wrong norms of windows": "onnx LpPool pool float32 0",
        "lacks MaxUnpool": "onnx MaxUnpool unpool float32 0",
        "cannot start a single window's groups from a bias": "onnx Conv short_convolution float32 9",
        "lacks groups in three dimensions": "onnx Conv convolution float16 15",
        "meets a length that has no agreed answer": "onnx ConvTranspose gapped_convolution float32 0",
        "pads a transposed convolution wrongly": "onnx ConvTranspose transposed_convolution float32 0",
        "resizes wrongly": "onnx Resize resize uint8 15",
        "lacks AffineGrid": "onnx AffineGrid affine_grid float32 1",
        "samples wrongly": "onnx GridSample grid_sample float32 7",
        "lacks batches and classes of boxes": "onnx NonMaxSuppression suppression float32 1",
        "lacks a product with a vector": "onnx MatMul product float16 7",
        "lacks an integer product": "onnx MatMul wide_product int32 2",
        "lacks a Gemm of more than matrices": "test_gemm_linear_empty_batch_no_bias",
        "does not check a dynamic bias": "onnx Gemm general_product float16 8",
        "lacks most equations": "onnx Einsum einsum float16 10",
        "has no pivot in a determinant": "onnx Det determinant float32 1",
        "divides by a norm of zero": "onnx LpNormalization other_normalization float16 3",
        "miscounts a dynamic instance": "onnx InstanceNormalization channel_normalization float16 3",
        "lacks a dynamic LRN": "onnx LRN other_normalization float32 1",
        "lacks a recurrent layer's layout": "test_gru_batchwise",
        "ignores a recurrent layer's options": "onnx GRU recurrent float16 10",
        "lacks these functions": "onnx RMSNormalization layer_normalization float32 3",
        "lacks most quantizers": "onnx DequantizeLinear quantizer uint8 7",
        "takes unsigned for signed without a zero point": "onnx MatMulInteger integer_product uint8 6",
        "misreads a zero point for each row": "zero point of each row",
        "lacks most integer convolutions": "onnx ConvInteger integer_convolution int8 2",
        "has no scale for all zeros": "test_dynamicquantizelinear_zero_input",
        "lacks QLinearConv": "onnx QLinearConv integer_convolution int8 1",
        "is wrong on batches of QLinearMatMul": "onnx QLinearMatMul integer_product int8 4",
        "lacks MatMulIntegerToFloat": "onnx com.microsoft.MatMulIntegerToFloat scaled_product uint8 0",
        "lacks DynamicQuantizeMatMul": "onnx com.microsoft.DynamicQuantizeMatMul dynamic_product float32 0",
        "lacks QGemm": "onnx com.microsoft.QGemm integer_gemm uint8 4",
        "lacks QLinear functions": "onnx com.microsoft.QLinearAveragePool integer_function uint8 2",
        "lacks QLinear arithmetic": "onnx com.microsoft.QLinearAdd integer_pair uint8 1",
        "lacks QLinearWhere": "onnx com.microsoft.QLinearWhere integer_pair int8 0",
        "lacks QLinearConcat": "onnx com.microsoft.QLinearConcat integer_pair int8 0",
        "needs the type of a normalization": "onnx SimplifiedLayerNormalization layer_normalization float32 0",
        "needs the type of a skip connection": (
            "onnx com.microsoft.SkipSimplifiedLayerNormalization skip_normalization float32 1"
        ),
        "needs the type of an early form": "onnx com.microsoft.Gelu early_function float32 0",
        "needs the type of a packed product": "onnx com.microsoft.MatMulNBits packed_product float32 1",
        "needs the type of a fused product": "onnx com.microsoft.FusedMatMul fused_product float32 1",
        "needs the type of grouped attention": "onnx com.microsoft.GroupQueryAttention grouped_attention float32 1",
        "needs the type of a rotation": "onnx com.microsoft.RotaryEmbedding rotary float32 1",
        "lacks Scaler": "onnx ai.onnx.ml.Scaler scaler float32 0",
        "lacks Normalizer": "onnx ai.onnx.ml.Normalizer normalizer float32 0",
        "lacks Binarizer": "onnx ai.onnx.ml.Binarizer binarizer float32 0",
        "lacks Imputer": "onnx ai.onnx.ml.Imputer imputer float32 0",
        "lacks ArrayFeatureExtractor": "onnx ai.onnx.ml.ArrayFeatureExtractor extractor float32 0",
        "lacks FeatureVectorizer": "onnx ai.onnx.ml.FeatureVectorizer vectorizer float32 0",
        "lacks OneHotEncoder": "onnx ai.onnx.ml.OneHotEncoder one_hot float32 0",
        "lacks LabelEncoder": "onnx ai.onnx.ml.LabelEncoder label_encoder float32 0",
        "lacks LinearRegressor": "onnx ai.onnx.ml.LinearRegressor linear_regressor float32 0",
        "lacks LinearClassifier": "onnx ai.onnx.ml.LinearClassifier linear_classifier float32 0",
        "lacks SVMRegressor": "onnx ai.onnx.ml.SVMRegressor support_vector_regressor float32 0",
        "lacks SVMClassifier": "onnx ai.onnx.ml.SVMClassifier support_vector_classifier float32 0",
        "lacks TreeEnsembleRegressor": "onnx ai.onnx.ml.TreeEnsembleRegressor tree_regressor float32 0",
        "lacks TreeEnsembleClassifier": "onnx ai.onnx.ml.TreeEnsembleClassifier tree_classifier float32 0",
        "compiles a branch that is never taken": "unsupported branch that is never taken",
        "needs branches of one shape": "onnx If branch_that_does_not_fit float32 0",
        "cannot change shapes in a loop": "onnx Loop growing_loop float32 0",
        "cannot collect an open number of rows": "test_loop11",
        "lacks most of Scan": "onnx Scan scan float32 3",
        "lacks most of sequences": "onnx SplitToSequence sequences float32 0",
        "compiles no form of these": "onnx Unique unique float32 0",
    },
    "tflite": {
        "takes old hybrid weights for unsigned": "tflite FULLY_CONNECTED old_hybrid hybrid 0",
        "needs the bits of a byte": "tflite SCATTER_ND plain_bytes uint8 0",
        "needs the zero of a byte": "tflite PAD plain_bytes uint8 0",
        "lacks LSTM": "tflite UNIDIRECTIONAL_SEQUENCE_LSTM lstm float32 3",
        "lacks RNN": "tflite RNN recurrent float32 0",
        "lacks SVDF": "tflite SVDF svdf int8 5",
        "lacks resource variables": "tflite ASSIGN_VARIABLE resource_variable int8 3",
        "lacks branches": "tflite IF branches_with_state int8 2",
        "lacks EMBEDDING_LOOKUP": "tflite EMBEDDING_LOOKUP weights_in_blocks hybrid2 2",
        "lacks blocks of weights": "tflite FULLY_CONNECTED weights_in_blocks hybrid4 0",
        "lacks blocks in DEQUANTIZE": "dequantized blocks",
        "lacks TOPK_V2": "tflite TOPK_V2 top int8 3",
        "lacks COMPLEX_ABS": "tflite COMPLEX_ABS from_spectrum float32 0",
        "lacks updates of a window": "tflite DYNAMIC_UPDATE_SLICE update float32 0",
        "lacks StableHLO's dynamic slice": "window past an edge",
        "lacks StableHLO's gather": "tflite STABLEHLO_GATHER windows float32 0",
        "lacks StableHLO's padding": "tflite STABLEHLO_PAD padding float32 0",
        "moves values only within one scale": "tflite STABLEHLO_COMPOSITE composite_with_other_scales int8 0",
        "lacks most products with weights": "tflite BATCH_MATMUL product_with_weights hybrid4 5",
        "reshapes only one dynamic size": "tflite SQUEEZE move_of_sequences float32 0",
        "lacks sparse weights": "tflite DENSIFY sparse float16 3",
        "lacks the detectors' last layer": "tflite TFLite_Detection_PostProcess detection float32 1",
        "lacks FLOOR_MOD": "tflite FLOOR_MOD division_of_rows int32 2",
        "lacks an integer FLOOR_DIV": "tflite FLOOR_DIV division int32 12",
        "cannot scale a product so far": "product with a tiny scale",
        "lacks FILL": "tflite FILL from_shape float32 1",
        "lacks a slope that broadcasts": "tflite PRELU parametric int8 3",
        "lacks most gathers": "tflite GATHER gather int8 5",
        "lacks most strided slices": "tflite STRIDED_SLICE strided_slice int8 8",
        "lacks a softmax's beta": "tflite SOFTMAX softmax float32 2",
        "compares only wide numbers": "tflite NOT_EQUAL comparison uint8 2",
        "lacks most extremes of integers": "tflite ARG_MIN position int8 2",
        "joins only tensors of one scale": "tflite CONCATENATION concatenation uint8 7",
        "lacks these in integers": "tflite SQRT positive_function int8 3",
        "lacks these in int16, or is far off": "tflite TRANSPOSE_CONV transposed_convolution 16x8 15",
        "lacks LiteRT's tables for int16": "tflite RSQRT positive_function 16x8 6",
        "lacks zeros of a dynamic size": "tflite ZEROS_LIKE function float32 0",
        "cannot broadcast quantized batches": "tflite BATCH_MATMUL product int8 4",
        "cannot broadcast batches": "tflite BATCH_MATMUL product float32 1",
        "lacks an integer's activation": "tflite SUB arithmetic int32 18",
        "crashes on SPARSE_TO_DENSE": "tflite SPARSE_TO_DENSE scatter float32 2",
        "drops a fused activation": "tflite MAX_POOL_2D pool float32 1",
        "wraps a value that is out of range": "tflite QUANTIZE quantize int8 0",
        "rounds in a cast, and takes unsigned for signed": "tflite SPACE_TO_BATCH_ND plain_bytes uint8 0",
        "rounds halves up": "tflite ROUND function float32 0",
        "lacks an integer power": "tflite POW power int32 5",
        "makes a wrong angle of other operators": "tflite ATAN2 angle_of_point float32 0",
        "takes the wrong kind of GELU": "tflite GELU activation float32 1",
        "overflows in a quantized sum": "tflite SUM reduction int8 5",
        "rounds the boundaries of buckets": "tflite BUCKETIZE buckets int32 1",
        "selects columns for rows": "tflite SELECT select float32 1",
        "lets an index run on into the next row": "point past a row in TFLite",
        "writes outside a one-hot tensor": "tflite ONE_HOT one_hot float32 2",
        "miscounts the rest of a split": "tflite SPLIT_V parts uint8 4",
        "counts a repeated axis twice": "tflite REDUCE_MAX reduction 16x8 11",
        "miscounts a mean over a dynamic size": "tflite MEAN reduction_of_sequences float32 0",
        "loses the shape of a reduction": "tflite SUM reduction_of_sequences float32 1",
        "mirrors a dynamic size wrongly": "tflite MIRROR_PAD mirror_of_any_width float32 0",
        "fails on input that no window reaches": "tflite CONV_2D window_along_one_axis float32 0",
        "lacks a mean over a dynamic image": "tflite AVERAGE_POOL_2D window_over_any_width float32 0",
        "lacks a dynamic window of one tap": "tflite DEPTHWISE_CONV_2D convolution int8 6",
        "lacks groups in int16": "tflite CONV_2D short_window 16x8 9",
        "pads a dynamic image wrongly": "tflite CONV_2D window_over_any_width float32 0",
        "takes the wrong neighbour": "tflite RESIZE_NEAREST_NEIGHBOR upsampling float32 1",
        "lacks steep ratios of sizes": "tflite RESIZE_BILINEAR large_resize uint8 8",
        "overflows in a softmax": "tflite SOFTMAX softmax 16x8 19",
        "lacks a softmax from int8 to int16": "tflite SOFTMAX finer_softmax int8 1",
        "does not subtract the maximum": "tflite LOG_SOFTMAX softmax float32 1",
    },
}
REFUSED = {
    "onnx ConvTranspose gapped_convolution float32 0",
    "onnx Unique unique float32 0",
    "parts that do not add up",
    "point past a row",
    "point past a row in TFLite",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_loop11",
    "test_scatter_elements_mean_integer",
    "tflite SPARSE_TO_DENSE scatter float32 2",
}


def _case(name, graph, inputs, expected):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> main {graph}').SerializeToString()
    return Case(name, "", "", ".onnx", model, [(inputs, expected)], [False] * len(expected), group=name)


def _dequantized_blocks():
    """It adds its input to four weights of 4 bits, of which each pair has a scale."""
    writer = Writer()
    x, real, y = (writer.tensor(name, [1, 4]) for name in ("x", "real", "y"))
    packed = writer.tensor("packed", [1, 4], data=np.zeros(4))
    writer.pack(writer.stored(packed), [-8, 7, 1, -2], "int4")
    writer.stored(packed).quantization = writer.blocks([[0.5, 2]], 2)
    writer.operator("DEQUANTIZE", [packed], [real])
    writer.operator("ADD", [x, real], [y], "Add")
    calls = [([np.ones((1, 4), "f4")], [np.float32([[-3, 4.5, 3, -3]])])]
    return Case("dequantized blocks", "", "", ".tflite", writer.end_graph([x], [y]).content(), calls, [False], "blocks")


_BYTES = np.random.default_rng(0).integers(0, 256, (4, 4), np.uint8)
_SIGNED = np.float32([np.nan, -2, 0])
_PAST_A_ROW = [np.zeros((2, 2), "f4"), np.array([[0, 2]])], [np.ones(1, "f4")]
_GATHER_ND = one_operator("GATHER_ND", [("x", [2, 2]), ("point", [1, 2], "int64")], ("y", [1]))
_TINY_SCALE = one_operator("MUL", [(name, [3], "int8", 0.1) for name in "ab"], ("y", [3], "int8", 1e-35), "Mul")
_SATURATED = [np.int8([0, 2, -3]), np.int8([5, 5, 5])], [np.int8([0, 127, -128])]
_SLICE = one_operator(
    "STABLEHLO_DYNAMIC_SLICE", [("x", [5]), ("start", [], "int32")], ("y", [2]), "StablehloDynamicSlice", sliceSizes=[2]
)
_PAST_AN_EDGE = [np.float32([1, 2, 3, 4, 5]), np.array(4, "i4")], [np.float32([4, 5])]
OWN_CASES = [  # which the sweep does not draw
    _dequantized_blocks(),
    Case("window past an edge", "", "", ".tflite", _SLICE, [_PAST_AN_EDGE], [False], group="past an edge"),
    _case("point past a row", "(float[2,2] x, int64[1,2] at) => (float[1] y) { y = GatherND(x, at) }", *_PAST_A_ROW),
    Case("point past a row in TFLite", "", "", ".tflite", _GATHER_ND, [_PAST_A_ROW], [False], group="past a row"),
    Case("product with a tiny scale", "", "", ".tflite", _TINY_SCALE, [_SATURATED], [False], group="tiny scale"),
    _case(
        "cast to int16", "(int8[2] x) => (int16[2] y) { y = Cast<to = 5>(x) }", [np.int8([-7, 9])], [np.int16([-7, 9])]
    ),
    _case(
        "cast through bfloat16",
        "(uint16[2] x) => (float[2] y) { b = Cast<to = 16>(x) y = Cast<to = 1>(b) }",
        [np.uint16([1001, 7])],
        [np.float32([1000, 7])],
    ),
    _case(
        "squeeze beside a static axis",
        "(float[1,3,n] x) => (float[1,3] y) <int64[1] last = {2}> { y = Squeeze(x, last) }",
        [_SIGNED.reshape(1, 3, 1)],
        [_SIGNED[None]],
    ),
    _case(
        "unsupported branch that is never taken",
        """(float[3] x) => (float[?] y) <bool no = {0}> { y = If(no) <
            then_branch = a () => (p) { p = Unique(x) }, else_branch = b () => (q) { q = Neg(x) }> }""",
        [_SIGNED],
        [-_SIGNED],
    ),
    _case("sign of a NaN", "(float[3] x) => (float[3] y) { y = Sign(x) }", [_SIGNED], [np.sign(_SIGNED)]),
    _case(
        "parts that do not add up",
        "(float[7] x, int64[2] parts) => (float[?] a, float[?] b) { a, b = Split(x, parts) }",
        [np.zeros(7, "f4"), np.array([3, 9])],
        [np.zeros(3, "f4"), np.zeros(9, "f4")],
    ),
    _case(
        "zero point of each row",
        "(uint8[4,4] x, uint8[4] zero) => (int32[4,4] y) { y = MatMulInteger(x, x, zero) }",
        [_BYTES, _BYTES[0]],
        [(_BYTES.astype("i4") - _BYTES[0, :, None]) @ _BYTES],
    ),
]
