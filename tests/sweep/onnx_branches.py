"""If, with each kind of condition and of branch."""

import numpy as np
from onnx import parser

from sweep.drawing import family
from sweep.onnx_models import FAMILIES, NEWEST

CONSTANTS = "int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}, int64[1] start = {0}, int64[1] two = {2}"


def body(g, text, outputs="y"):
    """Returns a graph without inputs, in ONNX's own text. The types of its outputs are left to inference."""
    g.opset = NEWEST
    return parser.parse_graph(f"branch () => ({outputs}) <{CONSTANTS}> {{ {text} }}")


def condition(g, x):
    """Returns one of any rank: a constant, an input, or one that is computed from the values or the shape of x."""
    g.opset = NEWEST
    truth = np.full(g.pick((), (1,), (1, 1), (1, 1, 1)), g.flag(), bool)
    match g.pick("constant", "input", "input", "values", "shape"):
        case "constant":
            return truth
        case "input":
            return g.given(truth)
        case "values":
            return g.op("Greater", g.op("ReduceMax", x), np.float32(-99 if truth.all() else 99))
    return g.op("Greater", g.op("Gather", g.op("Shape", x), np.zeros(truth.shape, "i8")), np.array(99 * (~truth).any()))


@family(FAMILIES, "If", "float32", 20)
def any_condition(g):
    """The branches return outer values, constants, and tensors of other shapes, some of them from kernels."""
    x = g.input((3, 5))
    outer = g.op("Abs", x)
    texts = (
        f"y = Identity({x})",
        f"y = Identity({outer})",
        f"y = Concat<axis = 0>({x}, {outer})",
        f"y = Slice({outer}, start, two, last)",
        f"t = Transpose({outer}) y = MatMul({x}, t)",
        f"s = Sin({x}) y = Sign(s)",
        "y = Constant<value = float[1, 2] {1.5, -2}>()",
    )
    choice = g(condition(g, x), then_branch=body(g, g.pick(*texts)), else_branch=body(g, g.pick(*texts)))
    return choice, g.op("ReduceSum", g.op("Add", choice, choice))


@family(FAMILIES, "If", "float32", 6)
def nested_with_several_outputs(g):
    x = g.input((3, 5))
    inner = g.given(np.array([[g.flag()]], bool), True)
    first = f"""y = If({inner}) <
        then_branch = a () => (p) {{ p = Exp({x}) }}, else_branch = b () => (q) {{ q = Transpose({x}) }}>
        n = Shape(y) z = IsNaN(y)"""
    second = f"y = Neg({x}) n = Identity(two) z = Less({x}, y)"
    branches = {"then_branch": body(g, first, "y, n, z"), "else_branch": body(g, second, "y, n, z")}
    return g(condition(g, x), **branches, outputs=3)


@family(FAMILIES, "If", "float32", 12)
def squeeze_of_a_dynamic_axis(g):
    """As PyTorch exports it. Later layers take both ranks, or only one."""

    def squeezed(x):
        is_one = g.op("Equal", g.op("Gather", g.op("Shape", x), [-1]), [1])
        return g(is_one, then_branch=body(g, f"y = Squeeze({x}, last)"), else_branch=body(g, f"y = Identity({x})"))

    g.opset = NEWEST
    g.is_dynamic = g.pick(1, 1, 0)
    size = g.pick(1, 3)
    x = g.input((2, 5, size), fixed=[1])
    y = g.op("Tanh", squeezed(x))
    match g.pick("flatten", "twice", "product", "output"):
        case "flatten":
            return g.op("Neg", g.op("Flatten", g.op("Add", y, g.op("Cast", g.op("Size", g.op("Shape", y)), to=1))))
        case "twice":
            return g.op("Reshape", g.op("Softmax", squeezed(y)), [-1])
        case "product":
            return g.op("Gemm", y, g.weights((5, 2))) if size == 1 else g.op("Transpose", y, perm=[2, 0, 1])
    return y


@family(FAMILIES, "If", "float32", 4)
def branch_that_does_not_fit(g):
    """A model for two rates of sampling gets an input that is too short for one of them."""
    x = g.input((1, 1, 6), fixed=[1])
    long, short = (g.given(g.weights((2, 1, taps)), True) for taps in (12, 6))
    branches = [body(g, f"y = Conv<strides = [4]>({x}, {w})") for w in (long, short)]
    is_first = g.flag()
    first, second = branches[::-1] if is_first else branches
    return g(g.given(np.array(bool(is_first))), then_branch=first, else_branch=second)


@family(FAMILIES, "If", "float32", 6)
def branch_in_a_loop(g):
    g.opset = NEWEST
    x = g.input((5,), fixed=True)
    outer = g.op("Abs", x)
    step = parser.parse_graph(f"""step (int64 i, bool go, float[5] a) => (bool more, float[5] b)
        <int64[1] two = {{2}}> {{
        more = Identity(go) rest = Mod(i, two) is_odd = Cast<to = 9>(rest)
        b = If(is_odd) <
            then_branch = odd () => (p) {{ p = Add(a, {outer}) }}, else_branch = even () => (q) {{ q = Sin(a) }}> }}""")
    return g.op("Loop", g.pick(np.array(3), np.array(70), g.given(np.array(5))), np.array(True), x, body=step)


@family(FAMILIES, "If", "float32", 4)
def loop_in_a_branch(g):
    x = g.input((5,))
    count = g.given(np.array(3))
    loop = f"""y = Loop({count}, , {x}) <body = step (int64 i, bool go, float[?] a) => (bool more, float[?] b)
        {{ more = Identity(go) b = Add(a, {x}) }}>"""
    return g(condition(g, x), then_branch=body(g, loop), else_branch=body(g, f"y = Neg({x})"))


@family(FAMILIES, "If", "float32", 4)
def guard(g):
    """The branch that is not taken would fail a check of an index, of a divisor or of sizes."""
    x = g.input((3, 5))
    number = g.given(np.array(0))
    other = g.input((4, 5))
    faulty = g.pick(
        f"at = Add({number}, two) far = Mul(at, two) y = Gather({x}, far)",
        f"at = Div(two, {number}) y = Gather({x}, at)",
        f"y = Concat<axis = 1>({x}, {other})",
        f"shape = Concat<axis = 0>(two, last) y = Reshape({x}, shape)",
    )
    g.declared[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return g(g.given(np.array(False)), then_branch=body(g, faulty), else_branch=body(g, f"y = Neg({x})"))
