"""For each repair of the IR, a function in MLIR that shows its fault, with NumPy's answers."""

from dataclasses import dataclass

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

    def source(self, name):
        return f"{self.globals}\nfunc.func @{name}{self.text}\n"

    def check(self, model, name):
        for inputs, expected in self.calls:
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


f32, i32, i64 = np.float32, np.int32, np.int64
FIVE, ROWS = f32([10, 11, 12, 13, 14]), np.arange(10, dtype=f32).reshape(5, 2)
LOWEST = np.iinfo(i32).min

WITNESSES = {
    "has arithmetic on whole tensors": Witness(
        """(%a: tensor<2xi32>, %b: tensor<2xi32>) -> tensor<2xi32> {
          %y = arith.remui %a, %b : tensor<2xi32>
          return %y : tensor<2xi32>
        }""",
        [([i32([7, 8]), i32([4, 3])], [[3, 2]]), ([i32([7, 8]), i32([4, 0])], r"arith.remui at line \d+: .* by zero")],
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
    "does not say which layer failed": Witness(
        """(%x: tensor<i1>) -> tensor<i1> {
          %holds = tensor.extract %x[] : tensor<i1>
          cf.assert %holds, "it is false"
          return %x : tensor<i1>
        }""",
        [([np.array(False)], r"cf.assert at line \d+: it is false")],
    ),
    "traps on unused lanes, and on an overflow": Witness(
        each("%y = arith.divsi %a, %b : i32", "i32", "i32", "i32"),
        [([i32([7, -7, LOWEST, 5, 9]), i32([2, 2, -1, -1, 3])], [[3, -3, LOWEST, -5, 3]])],
    ),
}
