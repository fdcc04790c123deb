"""For each repair of the IR, a function in MLIR that shows its fault, with NumPy's answers."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import boardrun


@dataclass(frozen=True)
class Witness:
    """`text` is a function without its name. Each call has inputs, and the outputs or a pattern of the error."""

    text: str
    calls: list
    globals: str = ""
    address: str = "local"
    rtol: float = 1e-5
    is_torch: bool = False  # IREE converts a module from only one dialect
    updates_first_input: bool = False

    def source(self, name):
        return f"{self.globals}\nfunc.func @{name}{self.text}\n"

    def check(self, model, name, device=None):
        for given, expected in self.calls:
            inputs = [device.put(given[0], mutable=True), *given[1:]] if self.updates_first_input else given
            if isinstance(expected, str):
                with pytest.raises((boardrun.InputError, boardrun.ModelError), match=expected):
                    model.run(*inputs, function=name)
                continue
            for found, wanted in zip(model.run(*inputs, function=name).outputs, expected, strict=True):
                np.testing.assert_allclose(found.astype(float), np.asarray(wanted).astype(float), rtol=self.rtol)


def each(operation, *types):
    """A function of vectors, whose one kernel makes %y of %a and %b. The last type is the result's."""
    *given, result = types
    names = "ab"[: len(given)]
    tensors = [f"tensor<?x{type_}>" for type_ in given]
    return f"""({", ".join(f"%{n}s: {t}" for n, t in zip(names, tensors, strict=True))}) -> tensor<?x{result}> {{
      %first = arith.constant 0 : index
      %size = tensor.dim %as, %first : {tensors[0]}
      %like = tensor.empty(%size) : tensor<?x{result}>
      %ys = linalg.map ins({", ".join(f"%{n}s" for n in names)} : {", ".join(tensors)}) outs(%like : tensor<?x{result}>)
        ({", ".join(f"%{n}: {t}" for n, t in zip(names, given, strict=True))}, %old: {result}) {{
          {operation}
          linalg.yield %y : {result}
        }}
      return %ys : tensor<?x{result}>
    }}"""


def lookup(body):
    """A function of a table and three indices, whose kernel makes %y of %table and %at."""
    return f"""(%table: tensor<5xf32>, %indices: tensor<3xi64>) -> tensor<3xf32> {{
      %like = tensor.empty() : tensor<3xf32>
      %ys = linalg.map ins(%indices : tensor<3xi64>) outs(%like : tensor<3xf32>) (%index: i64, %old: f32) {{
        %at = arith.index_cast %index : i64 to index
        {body}
        linalg.yield %y : f32
      }}
      return %ys : tensor<3xf32>
    }}"""


def stablehlo_scatter(whole, indices, updates, numbers):
    return f"""(%x: {whole}, %i: {indices}, %u: {updates}) -> {whole} {{
      %y = "stablehlo.scatter"(%x, %i, %u) <{{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>}}> ({{
        ^replace(%old: tensor<f32>, %new: tensor<f32>):
        stablehlo.return %new : tensor<f32>
      }}) : ({whole}, {indices}, {updates}) -> {whole}
      return %y : {whole}
    }}"""


def function(name, *inputs, expected, rtol=1e-5):
    """The witness of one of MLIR's functions of f32, against that of NumPy in f64."""
    names = ", ".join(["%a", "%b"][: len(inputs)])
    with np.errstate(all="ignore"):
        call = [np.float32(values) for values in inputs], [expected(*np.float64(np.float32(inputs))).astype("f4")]
    return Witness(each(f"%y = math.{name} {names} : f32", *["f32"] * (len(inputs) + 1)), [call], rtol=rtol)


def attended(x, mask):
    weights = np.exp(x @ x.swapaxes(-1, -2) / np.sqrt(x.shape[-1])) * mask
    return weights @ x / np.maximum(weights.sum(-1, keepdims=True), 1e-30)


nan, inf = np.nan, np.inf
f32, i32, i64 = np.float32, np.int32, np.int64
FIVE, ROWS = f32([10, 11, 12, 13, 14]), np.arange(10, dtype=f32).reshape(5, 2)
LOWEST = np.iinfo(i64).min
EDGES = f32([nan, inf, -inf, 0, -0.0, 1e-20, -1e-6, 0.3, -0.9, 1, -1, 2.5, -3, 20, 1e10, -1e30])
PAIRS = [grid.ravel() for grid in np.meshgrid(*[f32([nan, inf, -inf, 0, -0.0, 1, -1, 2, -3, 0.5])] * 2)]
E8M0 = ml_dtypes.float8_e8m0fnu
SCALES = np.uint8([1, 64, 126, 127, 129, 190, 191, 255]).view(E8M0)
TO_ROUND = f32([1, 1.4, 1.5, 3, 0, -2, inf, 3e38])
HALVES = np.float16([[300, -4000, 7, 60000], [1, 2, 3, 4]])
TOKENS, MASK = np.sin(np.arange(12, dtype=f32)).reshape(1, 1, 3, 4), np.tri(3, k=-1, dtype=bool)[None, None]
WINDOWS = np.arange(128, dtype=np.float32).reshape(2, 64)

WITNESSES = {
    "loses a NaN in a clamp or an extreme": Witness(
        """(%a: !torch.vtensor<[3],f32>, %b: !torch.vtensor<[3],f32>)
            -> (!torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>) {
          %low = torch.constant.float 0.0
          %high = torch.constant.float 6.0
          %clamped = torch.aten.clamp %a, %low, %high
            : !torch.vtensor<[3],f32>, !torch.float, !torch.float -> !torch.vtensor<[3],f32>
          %least = torch.aten.minimum %a, %b
            : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
          return %clamped, %least : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>
        }""",
        [([f32([nan, -1, 7]), f32([1, nan, 2])], [[nan, 0, 6], [nan, nan, 2]])],
        is_torch=True,
    ),
    "rounds to e8m0 wrongly": Witness(
        """(%x: tensor<8xf32>, %s: tensor<8xf8E8M0FNU>) -> (tensor<8xf8E8M0FNU>, tensor<8xf8E8M0FNU>) {
          %rounded = arith.truncf %x : tensor<8xf32> to tensor<8xf8E8M0FNU>
          %squares = arith.mulf %s, %s : tensor<8xf8E8M0FNU>
          return %rounded, %squares : tensor<8xf8E8M0FNU>, tensor<8xf8E8M0FNU>
        }""",
        [([TO_ROUND, SCALES], [TO_ROUND.astype(E8M0), [nan, 2.0**-126, 0.25, 1, 16, 2.0**126, nan, nan]])],
    ),
    "has no whole power of a negative base": Witness(
        each("%y = math.fpowi %a, %b : f32, i32", "f32", "i32", "f32"),
        [([f32([-2, -2, 0, -1]), i32([3, -2, 0, 2**30 + 1])], [[-8, 0.25, 1, -1]])],
    ),
    "has no power of a negative base": function("powf", *PAIRS, expected=np.power),
    "loses a large angle": function("sin", EDGES, expected=np.sin, rtol=1e-4),
    "has no angle at the origin": function("atan2", *PAIRS, expected=np.arctan2),
    "overflows in asinh": function("asinh", EDGES, expected=np.arcsinh),
    "overflows in acosh": function("acosh", EDGES, expected=np.arccosh),
    "loses a small atanh": function("atanh", EDGES, expected=np.arctanh),
    "loses a small sinh": function("sinh", EDGES, expected=np.sinh),
    "has no cube root of infinity": function("cbrt", EDGES, expected=np.cbrt),
    "overflows in squares of f16": Witness(
        """(%x: tensor<2x4xf16>) -> tensor<2xf16> {
          %zeros = arith.constant dense<0.0> : tensor<2xf16>
          %squares = arith.mulf %x, %x : tensor<2x4xf16>
          %sums = linalg.reduce { arith.addf } ins(%squares : tensor<2x4xf16>) outs(%zeros : tensor<2xf16>)
            dimensions = [1]
          %norms = math.sqrt %sums : tensor<2xf16>
          return %norms : tensor<2xf16>
        }""",
        [([HALVES], [np.linalg.norm(HALVES.astype(float), axis=1)])],
        rtol=1e-3,
    ),
    "divides a hidden row by 0": Witness(
        """(%x: !tokens, %mask: !torch.vtensor<[1,1,3,3],i1>) -> !tokens {
          %dropout = torch.constant.float 0.0
          %no = torch.constant.bool false
          %none = torch.constant.none
          %y = torch.aten.scaled_dot_product_attention %x, %x, %x, %mask, %dropout, %no, %none, %no
            : !tokens, !tokens, !tokens, !torch.vtensor<[1,1,3,3],i1>, !torch.float, !torch.bool, !torch.none,
              !torch.bool -> !tokens
          return %y : !tokens
        }""",
        [([TOKENS, MASK], [attended(TOKENS, MASK)])],
        globals="!tokens = !torch.vtensor<[1,1,3,4],f32>",
        rtol=1e-4,
        is_torch=True,
    ),
    "merges the arguments of a function": Witness(
        """(%a: tensor<2xf32>, %b: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
          %first = func.call @product(%a, %b) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
          %square = func.call @product(%a, %a) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
          %other = func.call @product(%b, %b) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
          return %first, %square, %other : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
        }""",
        [([f32([5, 7]), f32([2, 3])], [[10, 21], [25, 49], [4, 9]])],
        globals="""func.func private @product(%a: tensor<2xf32>, %b: tensor<2xf32>) -> tensor<2xf32>
            attributes {noinline} {
          %y = arith.mulf %a, %b : tensor<2xf32>
          return %y : tensor<2xf32>
        }""",
    ),
    "cannot inline jumps into a loop": Witness(
        """(%turns: i32, %a: i32, %b: i32) -> i32 {
          %zero = arith.constant 0 : i32
          %one = arith.constant 1 : i32
          %total = scf.for %turn = %zero to %turns step %one iter_args(%before = %zero) -> i32 : i32 {
            %first = func.call @combine(%turn, %a, %b) : (i32, i32, i32) -> i32
            %second = func.call @combine(%turn, %a, %a) : (i32, i32, i32) -> i32
            %third = func.call @combine(%turn, %b, %b) : (i32, i32, i32) -> i32
            %two = arith.addi %first, %second : i32
            %three = arith.addi %two, %third : i32
            %after = arith.addi %before, %three : i32
            scf.yield %after : i32
          }
          return %total : i32
        }""",
        [([2, 5, 3], [(8 + 10 + 6) + (15 + 25 + 9)])],
        globals="""func.func private @combine(%turn: i32, %a: i32, %b: i32) -> i32 {
          %is_odd = arith.trunci %turn : i32 to i1
          cf.cond_br %is_odd, ^multiply, ^add
        ^multiply:
          %product = arith.muli %a, %b : i32
          return %product : i32
        ^add:
          %sum = arith.addi %a, %b : i32
          return %sum : i32
        }""",
    ),
    "folds and merges globals": Witness(
        """() -> tensor<2xf32> {
          %before = util.global.load @once : tensor<2xf32>
          %after = arith.constant dense<[5.0, 6.0]> : tensor<2xf32>
          util.global.store %after, @once : tensor<2xf32>
          return %before : tensor<2xf32>
        }""",
        [([], [[1, 2]]), ([], [[5, 6]])],
        globals="util.global private mutable @once = dense<[1.0, 2.0]> : tensor<2xf32>",
    ),
    "moves a global past a loop": Witness(
        """(%x: tensor<2xf32>) -> tensor<2xf32> {
          %zero = arith.constant 0 : index
          %one = arith.constant 1 : index
          %three = arith.constant 3 : index
          util.global.store %x, @total : tensor<2xf32>
          scf.for %turn = %zero to %three step %one {
            %before = util.global.load @total : tensor<2xf32>
            %after = arith.addf %before, %x : tensor<2xf32>
            util.global.store %after, @total : tensor<2xf32>
          }
          %last = util.global.load @total : tensor<2xf32>
          return %last : tensor<2xf32>
        }""",
        [([FIVE[:2]], [[40, 44]]), ([FIVE[3:]], [[52, 56]])],
        globals="util.global private mutable @total = dense<0.0> : tensor<2xf32>",
    ),
    "shifts a tensor onto itself": Witness(
        """(%x: tensor<2x64xf32>) -> tensor<2x64xf32> {
          %old = tensor.extract_slice %x[0, 0] [2, 60] [1, 1] : tensor<2x64xf32> to tensor<2x60xf32>
          %y = tensor.insert_slice %old into %x[0, 4] [2, 60] [1, 1] : tensor<2x60xf32> into tensor<2x64xf32>
          return %y : tensor<2x64xf32>
        }""",
        [([WINDOWS], [np.hstack([WINDOWS[:, :4], WINDOWS[:, :60]])])],
    ),
    "updates an input that is still needed": Witness(
        """(%cache: !torch.tensor<[2],f32>, %x: !pair) -> (!pair, !pair) {
          %one = torch.constant.int 1
          %old = torch.copy.to_vtensor %cache : !pair
          %new = torch.aten.add.Tensor %old, %x, %one : !pair, !pair, !torch.int -> !pair
          torch.overwrite.tensor.contents %new overwrites %cache : !pair, !torch.tensor<[2],f32>
          %product = torch.aten.mul.Tensor %old, %x : !pair, !pair -> !pair
          return %old, %product : !pair, !pair
        }""",
        [([f32([5, 6]), f32([2, 3])], [[5, 6], [10, 18]])],
        globals="!pair = !torch.vtensor<[2],f32>",
        is_torch=True,
        updates_first_input=True,
    ),
    "overwrites an input that its own kernel still reads": Witness(
        """(%state: tensor<64x64xf32> {iree.abi.output = 0 : index}) -> tensor<64x64xf32> {
          %like = tensor.empty() : tensor<64x64xf32>
          %turned = linalg.transpose ins(%state : tensor<64x64xf32>) outs(%like : tensor<64x64xf32>)
            permutation = [1, 0]
          %new = arith.addf %state, %turned : tensor<64x64xf32>
          return %new : tensor<64x64xf32>
        }""",
        [([SQUARE := f32(np.arange(64 * 64).reshape(64, 64))], [SQUARE + SQUARE.T])],
        updates_first_input=True,
    ),
    "rounds a cast outside a kernel": Witness(
        """(%x: f32) -> (i32, i64, i32) {
          %signed = arith.fptosi %x : f32 to i32
          %wide = arith.fptosi %x : f32 to i64
          %size = math.absf %x : f32
          %unsigned = arith.fptoui %size : f32 to i32
          return %signed, %wide, %unsigned : i32, i64, i32
        }""",
        [([np.float32(1.7)], [1, 1, 1]), ([np.float32(-2.5)], [-2, -2, 2])],
    ),
    "loses a NaN on Helium": Witness(
        """(%x: tensor<16xf32>) -> (tensor<16xf32>, tensor<16xf32>, tensor<16xf32>, tensor<16xi1>) {
          %zeros = arith.constant dense<0.0> : tensor<16xf32>
          %exp = math.exp %x : tensor<16xf32>
          %tanh = math.tanh %x : tensor<16xf32>
          %rectified = arith.maximumf %zeros, %x : tensor<16xf32>
          %is_negative = arith.cmpf olt, %x, %zeros : tensor<16xf32>
          return %exp, %tanh, %rectified, %is_negative : tensor<16xf32>, tensor<16xf32>, tensor<16xf32>, tensor<16xi1>
        }""",
        [([SOME := f32([nan, 1, -2, 0] * 4)], [np.exp(SOME), np.tanh(SOME), np.maximum(SOME, 0), SOME < 0])],
        address="qemu:cortex-m55",
    ),
    "has arithmetic on whole tensors": Witness(
        """(%a: tensor<2xi32>, %b: tensor<2xi32>) -> tensor<2xi32> {
          %y = arith.remui %a, %b : tensor<2xi32>
          return %y : tensor<2xi32>
        }""",
        [([i32([7, 8]), i32([4, 3])], [[3, 2]]), ([i32([7, 8]), i32([4, 0])], r"arith.remui at line \d+: .* by zero")],
    ),
    "has loops outside linalg": Witness(
        """(%x: tensor<?xf32>) -> tensor<4xf32> {
          %y = tensor.generate {
            ^element(%at: index):
            %value = tensor.extract %x[%at] : tensor<?xf32>
            tensor.yield %value : f32
          } : tensor<4xf32>
          return %y : tensor<4xf32>
        }""",
        [([FIVE], [FIVE[:4]]), ([FIVE[:3]], "out of range")],
    ),
    "does not count an index from the end": Witness(
        """(%x: !rows, %i: !two, %j: !two, %u: !torch.vtensor<[2],f32>) -> !rows {
          %at = torch.prim.ListConstruct %i, %j : (!two, !two) -> !torch.list<optional<vtensor>>
          %no = torch.constant.bool false
          %y = torch.aten.index_put %x, %at, %u, %no
            : !rows, !torch.list<optional<vtensor>>, !torch.vtensor<[2],f32>, !torch.bool -> !rows
          return %y : !rows
        }""",
        [
            ([ROWS[:3], i64([-1, 0]), i64([0, -1]), f32([8, 9])], [[[0, 9], [2, 3], [8, 5]]]),
            ([ROWS[:3], i64([-4, 0]), i64([0, 0]), f32([8, 9])], "out of range"),
        ],
        globals="!rows = !torch.vtensor<[3,2],f32>\n!two = !torch.vtensor<[2],si64>",
        is_torch=True,
    ),
    "does not clamp the index of a gather": Witness(
        """(%x: tensor<5x2xf32>, %i: tensor<4x1xi64>) -> tensor<4x2xf32> {
          %y = "stablehlo.gather"(%x, %i) <{slice_sizes = array<i64: 1, 2>, dimension_numbers = #stablehlo.gather<
              offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}>
            : (tensor<5x2xf32>, tensor<4x1xi64>) -> tensor<4x2xf32>
          return %y : tensor<4x2xf32>
        }""",
        [([ROWS, i64([[-1], [2], [5], [2**32 + 1]])], [ROWS[[0, 2, 4, 4]]])],
    ),
    "does not skip an update that is out of range": Witness(
        stablehlo_scatter(
            *("tensor<2x2xf32>", "tensor<3x2xi32>", "tensor<3xf32>"),
            "inserted_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 1",
        ),
        [([ROWS[:2], i32([[0, 2], [0, 0], [1, -1]]), f32([7, 8, 9])], [[[8, 1], [2, 3]]])],
    ),
    "clamps a single update": Witness(
        stablehlo_scatter(
            *("tensor<5xf32>", "tensor<1xi32>", "tensor<2xf32>"),
            "update_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 0",
        ),
        [([FIVE, i32([3]), f32([1, 2])], [[10, 11, 12, 1, 2]]), ([FIVE, i32([5]), f32([1, 2])], [FIVE])],
    ),
    "assumes that sizes fit": Witness(
        each("%y = arith.addf %a, %b : f32", "f32", "f32", "f32"),
        [([FIVE, FIVE], [2 * FIVE]), ([FIVE, FIVE[:3]], r"linalg.map at line \d+: expected inputs with sizes that")],
    ),
    "assumes that a window fits": Witness(
        """(%x: tensor<?xf32>, %taps: tensor<3xf32>) -> tensor<2xf32> {
          %zeros = arith.constant dense<0.0> : tensor<2xf32>
          %y = linalg.conv_1d ins(%x, %taps : tensor<?xf32>, tensor<3xf32>) outs(%zeros : tensor<2xf32>)
            -> tensor<2xf32>
          return %y : tensor<2xf32>
        }""",
        [([FIVE[:4], f32([1, 0, 1])], [[22, 24]]), ([FIVE[:3], f32([1, 0, 1])], "no smaller than its window")],
    ),
    "does not check an index": Witness(
        lookup("%y = tensor.extract %table[%at] : tensor<5xf32>"),
        [
            *(([FIVE, i64([0, bad, 1])], r"linalg.map at line \d+: .* of size 5") for bad in (5, -1, 2**32 + 1)),
            ([FIVE, i64([4, 0, 2])], [[14, 10, 12]]),
        ],
    ),
    "does not check a slice": Witness(
        """(%x: tensor<5xf32>, %start: tensor<i32>) -> tensor<2xf32> {
          %number = tensor.extract %start[] : tensor<i32>
          %at = arith.index_cast %number : i32 to index
          %y = tensor.extract_slice %x[%at] [2] [2] : tensor<5xf32> to tensor<2xf32>
          return %y : tensor<2xf32>
        }""",
        [([FIVE, i32(2)], [[12, 14]]), ([FIVE, i32(3)], r"a slice within \[5\]"), ([FIVE, i32(-1)], "a slice")],
    ),
    "does not check a tensor of indices": Witness(
        """(%x: tensor<5x2xf32>, %i: tensor<2xi32>) -> tensor<2x2xf32> {
          %like = tensor.empty() : tensor<2x2xf32>
          %y = iree_linalg_ext.gather dimension_map = [0] ins(%x, %i : tensor<5x2xf32>, tensor<2xi32>)
            outs(%like : tensor<2x2xf32>) -> tensor<2x2xf32>
          return %y : tensor<2x2xf32>
        }""",
        [([ROWS, i32([4, 0])], [ROWS[[4, 0]]]), ([ROWS, i32([0, 5])], "out of range")],
    ),
    "does not check a divisor": Witness(
        each("%y = arith.divui %a, %b : i64", "i64", "i64", "i64"),
        [([i64([7, 9]), i64([2, 0])], "division by zero"), ([i64([7, 9]), i64([2, 3])], [[3, 3]])],
    ),
    # The sum of the elements from an index to the index after it. A negative index is never used.
    "drops a check inside a kernel": Witness(
        lookup("""%zero = arith.constant 0 : i64
          %none = arith.constant 0.0 : f32
          %is_used = arith.cmpi sge, %index, %zero : i64
          %y = scf.if %is_used -> f32 {
            %one = arith.constant 1 : index
            %two = arith.constant 2 : index
            %end = arith.addi %at, %two : index
            %sum = scf.for %place = %at to %end step %one iter_args(%earlier = %none) -> f32 {
              %term = tensor.extract %table[%place] : tensor<5xf32>
              %later = arith.addf %earlier, %term : f32
              scf.yield %later : f32
            }
            scf.yield %sum : f32
          } else {
            scf.yield %none : f32
          }"""),
        [([FIVE, i64([3, -9, 0])], [[27, 0, 21]]), ([FIVE, i64([0, 4, 0])], "out of range")],
    ),
    "fails on a single window with input left over": Witness(
        """(%x: tensor<?x2x4xf32>, %w: tensor<2x2x3xf32>, %bias: tensor<?x2x1xf32>) -> tensor<?x2x1xf32> {
          %y = linalg.conv_1d_ncw_fcw {strides = dense<2> : tensor<1xi64>, dilations = dense<1> : tensor<1xi64>}
            ins(%x, %w : tensor<?x2x4xf32>, tensor<2x2x3xf32>) outs(%bias : tensor<?x2x1xf32>) -> tensor<?x2x1xf32>
          return %y : tensor<?x2x1xf32>
        }""",
        [([np.float32([[[1, 2, 3, 99]] * 2]), np.ones((2, 2, 3), "f4"), np.float32([[[0], [1]]])], [[[[12], [13]]]])],
    ),
    "does not say which layer failed": Witness(
        """(%x: tensor<i1>) -> tensor<i1> {
          %holds = tensor.extract %x[] : tensor<i1>
          cf.assert %holds, "it is false"
          return %x : tensor<i1>
        }""",
        [([np.array(False)], r"cf.assert at line \d+: it is false")],
    ),
    "traps on unused lanes, and on an overflow": Witness(
        # With AVX-512, LLVM divides vectors as floats, which never trap. So there is a scalar too.
        """(%a: tensor<5xi64>, %b: tensor<5xi64>, %c: tensor<i64>, %d: tensor<i64>) -> (tensor<5xi64>, tensor<i64>) {
          %vector = arith.divsi %a, %b : tensor<5xi64>
          %scalar = arith.divsi %c, %d : tensor<i64>
          return %vector, %scalar : tensor<5xi64>, tensor<i64>
        }""",
        [
            (
                [i64([7, -7, LOWEST, 5, 9]), i64([2, 2, -1, -1, 3]), i64(LOWEST), i64(-1)],
                [[3, -3, LOWEST, -5, 3], LOWEST],
            )
        ],
    ),
}

# The last index is found by a search inside the kernel. Its layer is refused.
REFUSED = {
    "drops a check that cannot be lifted": Witness(
        lookup("""%one = arith.constant 1 : index
          %end, %y = scf.while (%place = %at) : (index) -> (index, f32) {
            %value = tensor.extract %table[%place] : tensor<5xf32>
            %goes_on = arith.cmpi ult, %place, %one : index
            scf.condition(%goes_on) %place, %value : index, f32
          } do {
            ^step(%before: index, %unused: f32):
            %after = arith.addi %before, %one : index
            scf.yield %after : index
          }"""),
        [([FIVE, i64([0, 1, 4])], [[11, 11, 14]]), ([FIVE, i64([0, 1, 5])], "out of range")],
    ),
}
