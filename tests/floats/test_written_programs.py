"""The float kernels in programs that no converter writes, against NumPy. The numbers are whole, so sums are exact."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import boardrun

SQUARE = "tensor<24x24xf32>"
ADD = "%result = arith.addf %first, %second : f32"
MULTIPLY_AND_ADD = "%term = arith.mulf %first, %second : f32\n%result = arith.addf %total, %term : f32"


def numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def type_of(*shape):
    return f"tensor<{''.join(f'{size}x' for size in shape)}f32>"


def constant(array):
    return f'arith.constant dense<"0x{array.tobytes().hex()}"> : {type_of(*array.shape)}'


def zeros(*shape):
    return f"arith.constant dense<0.0> : {type_of(*shape)}"


def matmul(left, right, start, types=(SQUARE,) * 3):
    return f"linalg.matmul ins({left}, {right} : {types[0]}, {types[1]}) outs({start} : {types[2]}) -> {types[2]}"


def generic(loops, body, first, second, start):
    """Each operand is its name, its type and its indices."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({indices})>" for _, _, indices in (first, second, start))
    kinds = ", ".join('"parallel"' if loop in start[2] else '"reduction"' for loop in loops)
    return f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
        ins({first[0]}, {second[0]} : {first[1]}, {second[1]}) outs({start[0]} : {start[1]}) {{
      ^body(%first: f32, %second: f32, %total: f32):
        {body}
        linalg.yield %result : f32
    }} -> {start[1]}"""


def load(device, folder, text):
    (path := folder / "program.mlir").write_text(text)
    compiled = boardrun.compile(path, device, dynamic=True)
    assert not compiled.fallback_note
    assert any(name.startswith("product_") for name in compiled.stack_bytes)
    return device.load(compiled, verify=False)


def test_weights_may_be_a_slice_whose_size_only_the_call_tells(local_device, tmp_path):
    weights = numbers(70, 40)
    rows, part, result = type_of(20, "?"), type_of("?", 40), type_of(20, 40)
    text = f"""
    func.func @main(%a: {rows}) -> {result} {{
      %one = arith.constant 1 : index
      %depth = tensor.dim %a, %one : {rows}
      %weights = {constant(weights)}
      %part = tensor.extract_slice %weights[0, 0] [%depth, 40] [1, 1] : {type_of(70, 40)} to {part}
      %zeros = {zeros(20, 40)}
      %y = {matmul("%a", "%part", "%zeros", (rows, part, result))}
      return %y : {result}
    }}"""
    with load(local_device, tmp_path, text) as model:
        for depth in (0, 1, 16, 33, 70):
            a = numbers(20, depth)
            assert_array_equal(model.run(a).outputs[0], a @ weights[:depth])
        with pytest.raises(boardrun.ModelError, match="holds its slice"):
            model.run(numbers(20, 71))


@pytest.mark.long
def test_products_of_constants_are_left_to_the_compiler(local_device, tmp_path):
    weights = numbers(24, 24)
    text = f"""
    func.func private @squared(%w: {SQUARE}) -> {SQUARE} {{
      %zeros = {zeros(24, 24)}
      %y = {matmul("%w", "%w", "%zeros")}
      return %y : {SQUARE}
    }}
    func.func @main(%a: {SQUARE}) -> {SQUARE} {{
      %flat = {constant(weights.ravel())}
      %weights = flow.tensor.reshape %flat : {type_of(576)} -> {SQUARE}
      %called = call @squared(%weights) : ({SQUARE}) -> {SQUARE}
      %zeros = {zeros(24, 24)}
      %merged = {matmul("%called", "%weights", "%zeros")}
      %y = {matmul("%a", "%merged", "%a")}
      return %y : {SQUARE}
    }}"""
    a = numbers(1, 24, 24)[0]
    with load(local_device, tmp_path, text) as model:
        assert_array_equal(model.run(a).outputs[0], a @ weights @ weights @ weights + a)


@pytest.mark.long
def test_one_element_of_packed_weights_can_be_looked_up(local_device, tmp_path):
    table = numbers(300, 24)
    table_type, result = type_of(300, 24), type_of(24, 300)
    operands = ("%a", SQUARE, "i, k"), ("%table", table_type, "j, k"), ("%zeros", result, "i, j")
    text = f"""
    func.func @main(%a: {SQUARE}, %row: i32) -> ({result}, f32) {{
      %table = {constant(table)}
      %zeros = {zeros(24, 300)}
      %y = {generic("ijk", MULTIPLY_AND_ADD, *operands)}
      %index = arith.index_cast %row : i32 to index
      %column = arith.constant 7 : index
      %element = tensor.extract %table[%index, %column] : {table_type}
      return %y, %element : {result}, f32
    }}"""
    a = numbers(24, 24)
    with load(local_device, tmp_path, text) as model:
        for row in (0, 130, 299):
            y, element = model.run(a, np.int32(row)).outputs
            assert_array_equal(y, a @ table.T)
            assert element == table[row, 7]


@pytest.mark.long
def test_unusual_indices_are_right(local_device, tmp_path):
    row, narrow = type_of(24), type_of(24, 20)
    product = ("%product", SQUARE, "i, j")
    diagonal = ("%a", SQUARE, "k, k"), ("%b", SQUARE, "k, i"), ("%row_zeros", row, "i")
    mirrored = product, ("%product", SQUARE, "j, i"), ("%zeros", SQUARE, "i, j")
    part = ("%other", SQUARE, "i, j + k"), ("%single", type_of(1), "k"), ("%narrow_zeros", narrow, "i, j")
    windows = ("%a", SQUARE, "i, j + k"), ("%taps", type_of(5), "k"), ("%narrow_zeros", narrow, "i, j")
    results = f"{row}, {SQUARE}, {narrow}, {narrow}"
    text = f"""
    func.func @main(%a: {SQUARE}, %b: {SQUARE}, %single: {type_of(1)}, %taps: {type_of(5)}) -> ({results}) {{
      %zeros = {zeros(24, 24)}
      %row_zeros = {zeros(24)}
      %narrow_zeros = {zeros(24, 20)}
      %diagonal = {generic("ik", MULTIPLY_AND_ADD, *diagonal)}
      %product = {matmul("%a", "%b", "%zeros")}
      %mirrored = {generic("ij", ADD, *mirrored)}
      %other = {matmul("%b", "%a", "%b")}
      %part = {generic("ijk", ADD, *part)}
      %windows = {generic("ijk", MULTIPLY_AND_ADD, *windows)}
      return %diagonal, %mirrored, %part, %windows : {results}
    }}"""
    a, b = numbers(2, 24, 24)
    single, taps = np.float32([3]), numbers(5)
    expected = np.diag(a) @ b, a @ b + (a @ b).T, (b @ a + b)[:, :20] + single, sliding_window_view(a, 5, 1) @ taps
    with load(local_device, tmp_path, text) as model:
        for actual, wanted in zip(model.run(a, b, single, taps).outputs, expected, strict=True):
            assert_array_equal(actual, wanted, strict=True)


@pytest.mark.long
def test_a_loop_may_multiply_the_state_that_it_replaces(local_device, tmp_path):
    text = f"""
    util.global private mutable @state = dense<1.0> : {SQUARE}
    func.func @main(%a: {SQUARE}) -> {SQUARE} {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %two = arith.constant 2 : index
      %old = util.global.load @state : {SQUARE}
      %new = scf.for %step = %zero to %two step %one iter_args(%x = %old) -> {SQUARE} {{
        %y = {matmul("%a", "%x", "%x")}
        scf.yield %y : {SQUARE}
      }}
      util.global.store %new, @state : {SQUARE}
      return %new : {SQUARE}
    }}"""
    a = numbers(24, 24)
    state = np.ones_like(a)
    with load(local_device, tmp_path, text) as model:
        for _ in range(2):
            state = np.linalg.matrix_power(a + np.eye(24), 2) @ state
            assert_array_equal(model.run(a).outputs[0], state)


@pytest.mark.long
def test_a_product_may_update_an_input_that_it_reads(local_device, tmp_path):
    """No tile divides 203, so the last ones compute some sums again."""
    square = type_of(203, 203)
    arguments = f"%state: {square} {{iree.abi.output = 0 : index}}, %a: {square}"
    text = f"""
    func.func @accumulate({arguments}) -> {square} {{
      %y = {matmul("%a", "%a", "%state", [square] * 3)}
      return %y : {square}
    }}
    func.func @multiply({arguments}) -> {square} {{
      %y = {matmul("%a", "%state", "%a", [square] * 3)}
      return %y : {square}
    }}"""
    old, a = numbers(2, 203, 203)
    with load(local_device, tmp_path, text) as model:
        for function, expected in {"accumulate": a @ a + old, "multiply": a @ old + a}.items():
            state = local_device.put(old, mutable=True)
            model.run(state, a, function=function)
            assert_array_equal(state.numpy(), expected)


@pytest.mark.long
def test_a_product_may_update_a_slice_a_variable_or_a_loop_that_it_reads(local_device, tmp_path):
    """A kernel reads through a slice, so nothing else copies the old rows before it writes the new ones."""
    size = 203
    square, whole = type_of(size, size), type_of(2 * size, size)
    weights = np.eye(size, dtype=np.float32)[::-1] + np.eye(size, k=5, dtype=np.float32)
    old = numbers(2 * size, size)
    start = f"%weights = {constant(weights)}\n%zeros = {zeros(size, size)}"

    def product(rows):
        return matmul(rows, "%weights", "%zeros", [square] * 3)

    def update(first_row):
        return f"""
        %rows = tensor.extract_slice %x[{first_row}, 0] [{size}, {size}] [1, 1] : {whole} to {square}
        %new = {product("%rows")}
        %y = tensor.insert_slice %new into %x[0, 0] [{size}, {size}] [1, 1] : {square} into {whole}"""

    text = f"""
    util.global private mutable @kept = {constant(old).removeprefix("arith.constant ")}
    func.func @input(%x: {whole} {{iree.abi.output = 0 : index}}) -> {whole} {{
      {start} {update(0)}
      return %y : {whole}
    }}
    func.func @temporary(%given: {whole}) -> {whole} {{
      {start}
      %x = arith.addf %given, %given : {whole} {update(7)}
      return %y : {whole}
    }}
    func.func @variable() -> {whole} {{
      {start}
      %x = util.global.load @kept : {whole} {update(0)}
      util.global.store %y, @kept : {whole}
      return %y : {whole}
    }}
    func.func @loop(%given: {whole}) -> {whole} {{
      {start}
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %three = arith.constant 3 : index
      %last = scf.for %step = %zero to %three step %one iter_args(%x = %given) -> {whole} {{
        {update(0)}
        scf.yield %y : {whole}
      }}
      return %last : {whole}
    }}"""

    def updated(x, first_row=0):
        return np.concatenate([x[first_row : first_row + size] @ weights, x[size:]])

    with load(local_device, tmp_path, text) as model:
        state = local_device.put(old, mutable=True)
        model.run(state, function="input")
        assert_array_equal(state.numpy(), updated(old))
        assert_array_equal(model.run(old, function="temporary").outputs[0], updated(2 * old, 7))
        assert_array_equal(model.run(function="variable").outputs[0], updated(old))
        assert_array_equal(model.run(old, function="loop").outputs[0], updated(updated(updated(old))))
