"""ONNX operators that move, choose or sum up elements."""

import numpy as np
from onnx import helper, numpy_helper, parser

from sweep.drawing import family
from sweep.onnx_elementwise import BYTES, FLOATS
from sweep.onnx_models import FAMILIES

SOME = "float32 uint8 int64 bool"
BIG = 2**63 - 1


@family(FAMILIES, "ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare", f"{FLOATS} int32", 2)
@family(FAMILIES, "ReduceLogSum ReduceLogSumExp", FLOATS, 3)
@family(FAMILIES, "ReduceMax ReduceMin", f"{FLOATS} {BYTES} int64 bool", 2)
def reduction(g):
    axes = g.pick([1], [-1], [0, 2], [2, -2], None, [])
    scale = {"ReduceLogSumExp": 100, "ReduceProd": -2 if "int" in g.type else 1}.get(g.operator, -9)
    x = g.input((3, 2, 5), 3 if g.type in BYTES else scale, positive=g.operator == "ReduceLogSum")
    return g(
        x,
        g.either(axes) if axes is not None else None,
        keepdims=g.flag(),
        noop_with_empty_axes=g.flag() if axes == [] else None,
    )


@family(FAMILIES, "ReduceMean ReduceSum ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp", "float16")
def long_sum(g):
    return g(g.given(g.random.uniform(0.5, 1, (2, 6400)).astype(g.type)), [1])


@family(FAMILIES, "ReduceMax ReduceMin ReduceLogSumExp Softmax ArgMax ArgMin", "float32")
def infinities(g):
    x = g.given(
        np.array([[-np.inf, 1, 2], [-np.inf] * 3 if "M" in g.operator else [0, 0, 0], [-3e38, -np.inf, -2e38]], g.type)
    )
    return g(x, [1]) if "Reduce" in g.operator else g(x, axis=1)


@family(FAMILIES, "ArgMax ArgMin", f"{FLOATS} {BYTES} int32", 2)
def position(g):
    values = g.random.choice(g.values(5, g.type), shape := g.shape())
    return g(g.given(values), axis=g.axis(len(shape)), keepdims=g.flag(), select_last_index=g.pick(None, 1))


@family(FAMILIES, "TopK", f"{FLOATS} {BYTES} int64", 3)
def top(g):
    values = g.random.choice(g.values(9, g.type), (5, 19))
    return g(g.given(values), g.either([g.pick(1, 3, 5)]), axis=g.pick(None, 0, -1), largest=g.pick(None, 0), outputs=2)


@family(FAMILIES, "CumSum", f"{FLOATS} int32 int64", 3)
def running_sum(g):
    x = g.given(np.ones((1, 3000), g.type)) if g.type == "float16" else g.input((3, 7), -9)
    return g(x, g.either(np.array(g.pick(0, 1, -1))), exclusive=g.flag(), reverse=g.flag())


@family(FAMILIES, "Reshape", SOME, 2)
def reshape(g):
    return g(g.input((2, 3, 4)), g.either(g.pick([4, 6], [0, -1], [-1], [2, 0, 2, -1], [1, 24, 1])))


@family(FAMILIES, "Flatten", SOME, 2)
def flatten(g):
    return g(g.input((2, 3, 4)), axis=g.pick(None, 0, 2, 3, -1))


@family(FAMILIES, "Squeeze", SOME, 2)
def squeeze(g):
    axes = g.pick([0], [-2, 0], [2], None)
    return g(g.input((1, 3, 1, 5), fixed=() if axes else True), g.either(axes) if axes else None)


@family(FAMILIES, "Unsqueeze", SOME, 2)
def unsqueeze(g):
    return g(g.input((3, 5)), g.either(g.pick([0], [-1], [3, 1], [0, -2, 2])))


@family(FAMILIES, "Transpose", SOME)
def transpose(g):
    return g(g.input((2, 3, 19)), perm=g.pick(None, [1, 2, 0], [0, 2, 1]))


@family(FAMILIES, "Shape Size", "float32", 4)
def shape(g):
    return g(
        g.input((2, 3, 5)),
        **g.pick({}, {"start": -2}, {"end": -1, "start": 1}, {"end": 9}) if g.operator == "Shape" else {},
    )


@family(FAMILIES, "Concat", SOME, 2)
def concat(g):
    axis = g.axis(3)
    return g(
        *(g.input([size if at == axis % 3 else 3 for at in range(3)]) for size in g.pick([1, 2, 5], [4], [3, 0, 2])),
        axis=axis,
    )


@family(FAMILIES, "Split", SOME, 3)
def split(g):
    size, parts = g.pick((6, None), (7, None), (7, [1, 4, 2]), (7, [3, 0, 4]))
    count = 3 if parts is None and g.opset >= 18 else None
    return g(
        g.input((size, size)),
        g.either(parts) if parts else None,
        axis=g.pick(None, 1, -1),
        num_outputs=count,
        outputs=3,
    )


@family(FAMILIES, "Slice", SOME, 5)
def slices(g):
    parts = g.pick(
        ([1, 0], [3, BIG], None, None),
        ([-4], [-1], [-1], None),
        ([0, 1], [100, 6], [2, 0], [2, 3]),
        ([-1], [-BIG], [1], [-1]),
        ([20, 4], [1, -100], [2, 1], [-3, -2]),
        ([4], [2], [0], None),
        ([-1], [BIG], [1], [-1]),
        ([-100], [100], [1], [4]),
    )
    return g(g.input((7, 5, 19)), *(None if part is None else g.either(part) for part in parts))


@family(FAMILIES, "Pad", f"{SOME} float16", 5)
def pad(g):
    pads, axes = g.pick(
        ([0, 0, 1, 1] * 2, None),
        ([0, 0, 2, 0, 0, 0, 1, 3], None),
        ([1, 0, 0, 2, 0, 1, 0, 0], None),
        ([2, 1, 0, 3], [-1, 2]),
        ([0, 0, -1, 2, 0, 0, 1, -1], None),
    )
    mode = g.pick(None, "constant", "reflect", "edge", "wrap", "reflect") if min(pads) >= 0 else None
    value = g.either(g.values((), g.type)) if mode == "constant" else None
    return g(g.input((2, 3, 5, 7)), g.either(pads), value, axes, mode=mode)


@family(FAMILIES, "CenterCropPad", "float32 uint8", 3)
def crop(g):
    sizes, axes = g.pick(([4, 9, 3], None), ([9, 2], [0, 1]), ([2, 8], [-1, 0]))
    return g(g.input((7, 6, 3)), g.either(sizes), axes=axes)


@family(FAMILIES, "Tile Expand", SOME, 2)
def repeat(g):
    counts = g.pick([2, 1, 3], [1, 2, 1]) if g.operator == "Tile" else g.pick([2, 3, 4, 5], [1, 4, 1], [7, 5], [1])
    return g(g.input((3, 1, 5)), g.either(counts))


@family(FAMILIES, "Gather", SOME, 3)
def gather(g):
    indices = g.indices(g.pick((), (7,), (2, 19)), 3, dtype=g.pick("int64", "int32"))
    return g(g.input((3, 3, 3)), g.given(indices) if g.flag() else indices, axis=g.axis(3))


@family(FAMILIES, "GatherElements", SOME, 2)
def gather_elements(g):
    return g(g.input((3, 3, 3)), g.given(g.indices((2, 3, 2), 3, dtype=g.pick("int64", "int32"))), axis=g.axis(3))


@family(FAMILIES, "GatherND", SOME, 3)
def gather_points(g):
    shape, batch = g.pick(((2, 3), None), ((5, 1), None), ((2, 2, 2), None), ((3, 1), 1), ((3, 4, 2), 1), ((2,), None))
    return g(g.input((3, 3, 3)), g.given(g.indices(shape, 3), [-1]), batch_dims=batch)


def _reduction(g):
    return g.pick(None, "add", "mul", "max", "min") if g.opset >= 18 and g.operator != "Scatter" else None


@family(FAMILIES, "ScatterElements", "float32 uint8 int32", 5)
@family(FAMILIES, "Scatter", "float32")
def scatter(g):
    reduction, axis = _reduction(g), g.pick(1, -1, 0)
    indices = g.indices((3, 3), 5) if reduction else np.array([[0, -2, 1], [4, 2, -3], [1, 0, 3]])
    return g(g.input((5, 5)), g.given(indices), g.input((3, 3)), axis=axis, reduction=reduction)


@family(FAMILIES, "ScatterND", "float32 uint8 int32", 5)
def scatter_points(g):
    reduction, depth = _reduction(g), g.pick(1, 2)
    indices = g.indices((3, depth), 2) if reduction else np.array([[0, 1], [-1, 2], [2, -3]])[:, :depth]
    x = g.input((4, 3, 5))
    return [g(x, g.given(indices, [-1]), g.input((3, *(3, 5)[depth - 1 :])), reduction=reduction), g.op("Identity", x)]


@family(FAMILIES, "TensorScatter", "float32", 3)
def cache(g):
    mode, start = g.pick((None, None), (None, [1, 3]), ("circular", [4, 2]))
    return g(g.input((2, 2, 5, 3)), g.input((2, 2, 2, 3)), start and g.given(start), mode=mode)


@family(FAMILIES, "DepthToSpace SpaceToDepth", "float32 uint8", 3)
def blocks(g):
    size, mode = g.pick(2, 3), g.pick(None, "CRD") if g.operator == "DepthToSpace" else None
    return g(g.input((2, 2 * size * size, size, 3 * size), fixed=[1]), blocksize=size, mode=mode)


@family(FAMILIES, "Trilu", "float32 int64 bool", 2)
def triangle(g):
    return g(g.input((2, 5, 3)), g.pick(None, g.either(np.array(g.pick(1, -1, 9)))), upper=g.pick(None, 0))


@family(FAMILIES, "OneHot", "float32 int64", 3)
def one_hot(g):
    return g(
        g.given(g.indices((2, 3), 7, dtype=g.pick("int64", "float32"))),
        g.either(np.array(5)),
        g.values(2, g.type, -9),
        axis=g.pick(None, 0, 1, -2),
    )


@family(FAMILIES, "Range", "float32 int32 int64", 2)
def count(g):
    start, *others = np.array(g.pick([1, 10, 2], [9, -3, -4], [5, 5, 1], [0.5, 3.1, 1.25]), g.type)
    return g(g.given(start), *map(g.either, others))


@family(FAMILIES, "ConstantOfShape EyeLike", "float32 int32 bool")
def filled(g):
    if g.operator == "EyeLike":
        return g(g.input((3, 5)), k=g.pick(None, 1, -2), dtype=g.pick(None, 1))
    return g(g.given(np.array([2, 3]), True), value=g.pick(None, numpy_helper.from_array(g.values(1, g.type))))


@family(FAMILIES, "NonZero", "float32 bool uint8", 2)
def nonzero(g):
    return g(g.given(g.values(shape := g.shape(), g.type) * g.values(shape, "bool")))


@family(FAMILIES, "Compress", "float32 uint8", 3)
def compress(g):
    return g(g.input((5, 5)), g.input((g.pick(5, 3),), dtype="bool"), axis=g.pick(None, 0, -1))


@family(FAMILIES, "Unique", "float32", 3)
def unique(g):
    return g(g.given(g.random.choice(g.values(5, g.type), 9)), sorted=g.pick(None, 0), axis=g.pick(None, 0), outputs=4)


@family(FAMILIES, "ReverseSequence", "float32", 2)
def reverse(g):
    time = g.flag()
    return g(g.input((4, 4, 3)), g.given(np.array([1, 4, 2, 3])), time_axis=time, batch_axis=1 - time)


@family(
    FAMILIES, "SequenceAt SequenceLength SequenceInsert SequenceErase SplitToSequence ConcatFromSequence", "float32", 2
)
def sequences(g):
    x, place = g.input((3, 5), fixed=True), np.array(g.pick(1, -1))
    if g.operator == "SplitToSequence":
        sequence = g(x, g.pick(None, [2, 3]), axis=1)
    else:
        sequence = g.op("SequenceConstruct", x, g.op("Neg", x), g.op("Abs", x))
    if g.operator in ("SequenceInsert", "SequenceErase"):
        sequence = g(sequence, *[g.op("Exp", x)] * (g.operator == "SequenceInsert"), g.pick(None, place))
    if g.operator in ("SequenceLength", "ConcatFromSequence"):
        return g(sequence, **{"axis": -1, "new_axis": g.flag()} if "Concat" in g.operator else {})
    return g.op("SequenceAt", sequence, place)


@family(FAMILIES, "If", "float32", 3)
def branch(g):
    x, condition = g.input((3, 5)), np.array(g.flag(), bool)
    bodies = [
        helper.make_graph(
            [helper.make_node(name, [x], [name])], name, [], [helper.make_tensor_value_info(name, 1, [None] * 2)]
        )
        for name in ("Neg", "Exp")
    ]
    return g(
        g.pick(condition, g.given(condition), g.given(condition[None], True)),
        then_branch=bodies[0],
        else_branch=bodies[1],
    )


@family(FAMILIES, "Loop", "float32", 16)
def loop(g):
    """Its body declares a stale size."""
    endings = "Identity(go)", "Identity(go)", "Less(i, two)", "Identity(yes)"
    ending, has_rows = g.pick(*endings), g.pick(0, 0, 1)
    body = parser.parse_graph(f"""body (int64 i, bool go, float[1] sum)
        => (bool more, float[1] next{", float[1] row" * has_rows})
        <int64 two = {{2}}, bool yes = {{1}}>
        {{ more = {ending} step = Cast<to = 1>(i) next = Add(sum, step) row = Neg(next) }}""")
    for value in body.input[2], *body.output[1:]:
        value.type.tensor_type.shape.dim[0].Clear()
    count = g.pick(np.array(4), np.array(100), g.given(np.array(5)), g.given(np.array(2)), g.given(np.array(has_rows)))
    count = None if "Less" in ending and g.pick(0, 0, 1) else count
    first = g.pick(np.array(True), np.array(True), None, None, g.given(np.array(bool(has_rows))))
    return g(count, first, g.input((5,)), body=body, outputs=1 + has_rows)


@family(FAMILIES, "Scan", "float32", 5)
def scan(g):
    body = parser.parse_graph(
        "body (float[?] sum, float[?] x) => (float[?] next, float[?] row) { next = Add(sum, x) row = Mul(next, x) }"
    )
    name, length = g.pick("input_axes", "input_directions", "output_axes", "output_directions", None), g.pick(3, 3, 70)
    x = g.input((5, length) if name == "input_axes" else (length, 5))
    return g(g.input((5,)), x, body=body, num_scan_inputs=1, outputs=2, **{f"scan_{name}": [1]} if name else {})


@family(FAMILIES, "Scan", "float32", 4)
def long_scan(g):
    """It has too many steps to unroll, and its rows are moved to another axis."""
    g.is_dynamic = g.flag()
    body = parser.parse_graph("body (sum, x) => (next, row) { next = Add(sum, x) row = Mul(next, x) }")
    x = g.input((70, 5), fixed=[1])
    options = {"scan_output_axes": [g.pick(1, -1)], "scan_output_directions": [g.index // 2]}
    return g(g.input((5,), fixed=True), x, body=body, num_scan_inputs=1, outputs=2, **options)


@family(FAMILIES, "Slice", "float32 uint8", 4)
def view_then_gather(g):
    """A gather from a strided view."""
    view = g(g.input((3, 9, 6)), [1, 1], [8, 5], [1, 2], g.pick([1, 1], [2, 1]))
    return g.pick(
        lambda: g.op("Slice", view, [-1], [-BIG], [1], [-1]),
        lambda: g.op("Gather", view, g.given(g.indices(19, 3)), axis=1),
        lambda: g.op("Pad", view, [0, 1, 2, 0, 2, 1], mode="reflect"),
        lambda: g.op("Tile", view, [1, 2, 3]),
    )()


@family(FAMILIES, "Reshape Expand Slice", "float32", 12)
def computed_from_shape(g):
    """As exporters write it."""
    g.is_dynamic = True
    x = g.input((2, 6, 4), fixed=g.pick([2], []))
    sizes = [g.op("Gather", g.op("Shape", x), [axis]) for axis in range(3)]
    if g.operator == "Slice":
        return g(x, [1], g.op("Sub", sizes[g.pick(1, 2)], [g.pick(1, 9)]), [1]) if g.opset >= 10 else g.op("Neg", x)
    if g.operator == "Expand":
        return g(g.input((1, 4)), g.op("Concat", *g.pick([sizes[0], sizes[1], [1]], [sizes[1], sizes[2]]), axis=0))
    parts = g.pick(
        [sizes[1], sizes[0], sizes[2]],
        [[-1], sizes[2]],
        [sizes[0], sizes[1], [2], [2]],
        [sizes[2], [-1]],
        [sizes[0], sizes[1], [-1], [2]],
        [[3], [-1], sizes[0]],
    )
    return g.op("Neg", g(x, g.op("Concat", *parts, axis=0)))


@family(FAMILIES, "Loop", "float32", 4)
def loop_of_two_values(g):
    g.is_dynamic = g.flag()
    body = parser.parse_graph("""body (int64 i, bool go, float[?] a, float[?] b) => (bool more, float[?] c, float[?] d)
        { more = Identity(go) c = Tanh(a) d = Neg(b) }""")
    return g(g.given(np.array(3)), np.array(True), g.input((5,)), g.input((37,)), body=body, outputs=2)


@family(FAMILIES, "Loop", "float32", 4)
def loop_of_repairs(g):
    """Its body has operators that become kernels, and uses a value from outside."""
    outer = g.op("Abs", g.input((5,), fixed=True))
    body = parser.parse_graph(f"""body (int64 i, bool go, float[5] a) => (bool more, float[5] b, float[5] row)
        {{ more = Identity(go) s = Sin(a) b = Max(s, {outer}) row = Pow(s, {outer}) }}""")
    return g(
        g.pick(np.array(70), g.given(np.array(3))), np.array(True), g.input((5,), fixed=True), body=body, outputs=2
    )


@family(FAMILIES, "Loop", "float32")
def growing_loop(g):
    body = parser.parse_graph("""body (int64 i, bool go, float[?] a) => (bool more, float[?] b)
        { more = Identity(go) n = Neg(a) b = Concat<axis = 0>(a, n) }""")
    return g(np.array(3), np.array(True), g.input((5,)), body=body)


@family(FAMILIES, "Pad", "float32", 3)
def pad_of_nothing(g):
    size, pads = g.pick((0, [0, 1, 0, 2]), (3, [0, -3, 0, 2]), (3, [1, 4, 0, -2]))
    return g(g.input((2, size)), pads, np.float32(7))


@family(FAMILIES, "Split Tile", "float32", 6)
def computed_counts(g):
    g.is_dynamic = g.flag()
    if g.operator == "Tile":
        return g(g.input((3, 1, 5)), g.given(np.array(g.pick([2, 1, 3], [1, 0, 2], [1, 4, 1])), True))
    size, parts = g.pick((7, None), (7, [1, 4, 2]), (7, [3, 0, 4]))
    counted = {"num_outputs": 3} if parts is None else {}
    return g(g.input((5, size)), parts and g.given(np.array(parts), True), axis=-1, outputs=3, **counted)


@family(FAMILIES, "If", "float32", 2)
def branches_of_two_ranks(g):
    """As PyTorch exports `squeeze`."""
    x = g.input((3, 1), fixed=True)
    texts = f"y = Squeeze({x})", f"y = Identity({x})"
    first, second = (parser.parse_graph(f"branch () => (float[] y) {{ {text} }}") for text in texts)
    return g.op("Neg", g(np.array(g.flag(), bool), then_branch=first, else_branch=second))
