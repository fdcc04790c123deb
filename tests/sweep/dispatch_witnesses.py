"""For each repair of formed dispatches, a function in MLIR that shows its fault, with NumPy's answers."""

import numpy as np

from sweep.ir_witnesses import Witness

ROW = np.float32([1, 2, 3, 4])
ROWS = np.arange(512, dtype=np.float32).reshape(8, 64)
YES = np.int32(1)
NO = np.int32(0)
IS_TAKEN = """
  %zero = arith.constant 0 : i32
  %word = tensor.extract %taken[] : tensor<i32>
  %is_taken = arith.cmpi ne, %word, %zero : i32"""
TURNS = """
  %first = arith.constant 0 : index
  %one = arith.constant 1 : index
  %word = tensor.extract %count[] : tensor<i32>
  %turns = arith.index_cast %word : i32 to index"""

DISPATCH_WITNESSES = {
    "moves an update ahead of a reader": Witness(
        """(%given: tensor<8x64xf32>) -> tensor<8x64xf32> {
          %x = arith.addf %given, %given : tensor<8x64xf32>
          %top = tensor.extract_slice %x[0, 0] [7, 64] [1, 1] : tensor<8x64xf32> to tensor<7x64xf32>
          %doubled = arith.addf %top, %top : tensor<7x64xf32>
          %y = tensor.insert_slice %doubled into %x[1, 0] [7, 64] [1, 1] : tensor<7x64xf32> into tensor<8x64xf32>
          return %y : tensor<8x64xf32>
        }""",
        [([ROWS], [np.concatenate([2 * ROWS[:1], 4 * ROWS[:7]])])],
    ),
    "takes a conditional store for certain": Witness(
        f"""(%x: tensor<4xf32>, %taken: tensor<i32>) -> tensor<4xf32> {{{IS_TAKEN}
          %new = arith.addf %x, %x : tensor<4xf32>
          scf.if %is_taken {{
            util.global.store %new, @kept : tensor<4xf32>
          }}
          %kept = util.global.load @kept : tensor<4xf32>
          %y = arith.mulf %kept, %new : tensor<4xf32>
          return %y : tensor<4xf32>
        }}""",
        [([ROW, NO], [14 * ROW]), ([ROW, YES], [4 * ROW**2]), ([3 * ROW, NO], [12 * ROW**2])],
        globals="util.global private mutable @kept = dense<7.0> : tensor<4xf32>",
    ),
    "loads a variable ahead of the branch that stores it": Witness(
        f"""(%x: tensor<4xf32>, %taken: tensor<i32>) -> tensor<4xf32> {{{IS_TAKEN}
          %doubled = arith.addf %x, %x : tensor<4xf32>
          util.global.store %doubled, @other : tensor<4xf32>
          scf.if %is_taken {{
            util.global.store %x, @latest : tensor<4xf32>
          }}
          %latest = util.global.load @latest : tensor<4xf32>
          %y = arith.mulf %latest, %x : tensor<4xf32>
          return %y : tensor<4xf32>
        }}""",
        [([ROW, NO], [7 * ROW]), ([ROW, YES], [ROW**2])],
        globals="""util.global private mutable @latest = dense<7.0> : tensor<4xf32>
        util.global private mutable @other = dense<0.0> : tensor<4xf32>""",
    ),
    "swaps a store and a load inside a branch": Witness(
        f"""(%x: tensor<4xf32>, %taken: tensor<i32>) -> tensor<4xf32> {{{IS_TAKEN}
          %y = scf.if %is_taken -> tensor<4xf32> {{
            %doubled = arith.addf %x, %x : tensor<4xf32>
            util.global.store %doubled, @inner : tensor<4xf32>
            %inner = util.global.load @inner : tensor<4xf32>
            %sum = arith.addf %inner, %doubled : tensor<4xf32>
            scf.yield %sum : tensor<4xf32>
          }} else {{
            scf.yield %x : tensor<4xf32>
          }}
          return %y : tensor<4xf32>
        }}""",
        [([ROW, YES], [4 * ROW]), ([ROW, NO], [ROW])],
        globals="util.global private mutable @inner = dense<7.0> : tensor<4xf32>",
    ),
    "loses the offset of a tensor of unknown size": Witness(
        f"""(%x: !open, %z: !open, %taken: tensor<i32>) -> (!open, !open) {{{IS_TAKEN}
          %first, %second = scf.if %is_taken -> (!open, !open) {{
            %doubled = arith.addf %x, %x : !open
            %squared = arith.mulf %z, %z : !open
            scf.yield %doubled, %squared : !open, !open
          }} else {{
            scf.yield %x, %z : !open, !open
          }}
          %a = arith.addf %first, %first : !open
          %b = arith.addf %second, %second : !open
          return %a, %b : !open, !open
        }}""",
        [([ROWS, ROWS, YES], [4 * ROWS, 2 * ROWS**2]), ([ROWS, ROWS + 1, NO], [2 * ROWS, 2 * ROWS + 2])],
        globals="!open = tensor<?x?xf32>",
    ),
    "overwrites a tensor from outside a loop": Witness(
        f"""(%x: tensor<4xf32>, %count: tensor<i32>) -> tensor<4xf32> {{{TURNS}
          %outer = arith.addf %x, %x : tensor<4xf32>
          %nothing = arith.constant dense<0.0> : tensor<4xf32>
          %mark = tensor.extract_slice %x[0] [1] [1] : tensor<4xf32> to tensor<1xf32>
          %y = scf.for %turn = %first to %turns step %one iter_args(%sum = %nothing) -> tensor<4xf32> {{
            %marked = tensor.insert_slice %mark into %outer[%turn] [1] [1] : tensor<1xf32> into tensor<4xf32>
            %next = arith.addf %sum, %marked : tensor<4xf32>
            scf.yield %next : tensor<4xf32>
          }}
          return %y : tensor<4xf32>
        }}""",
        [([ROW, np.int32(3)], [[1 + 2 + 2, 4 + 1 + 4, 6 + 6 + 1, 8 + 8 + 8]])],
    ),
    "overwrites a tensor that has two names": Witness(
        f"""(%x: tensor<4xf32>, %count: tensor<i32>) -> (tensor<4xf32>, tensor<4xf32>) {{{TURNS}
          %start = arith.addf %x, %x : tensor<4xf32>
          %end = scf.for %turn = %first to %turns step %one iter_args(%last = %start) -> tensor<4xf32> {{
            %next = arith.mulf %last, %x : tensor<4xf32>
            scf.yield %next : tensor<4xf32>
          }}
          %mark = tensor.extract_slice %x[0] [1] [1] : tensor<4xf32> to tensor<1xf32>
          %marked = tensor.insert_slice %mark into %start[2] [1] [1] : tensor<1xf32> into tensor<4xf32>
          return %end, %marked : tensor<4xf32>, tensor<4xf32>
        }}""",
        [([ROW, np.int32(0)], [2 * ROW, [2, 4, 1, 8]]), ([ROW, np.int32(1)], [2 * ROW**2, [2, 4, 1, 8]])],
    ),
}
