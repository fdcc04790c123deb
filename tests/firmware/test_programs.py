"""Each kind of model gives the right outputs as C, on this machine, or is refused with its reason."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from safetensors.numpy import save_file

import boardrun
from boardrun.compiler.exporting import write_c
from boardrun.compiler.module_files import read_compiled
from boardrun.compiler.stored_programs import read_program
from boardrun.firmware.program import NotExportableError
from boardrun.firmware.steps import Copy, start_of_call
from boardrun_proto.vmfb.stamps import PROGRAM_STAMP
from firmware.drawn_programs import DrawnProgram
from firmware.hosted import EXACT_BINDINGS, RESET, Hosted
from support import MODELS, int8_models, require_core_emulators, tflite_models
from sweep.test_checks import onnx_file
from sweep.test_state import memory

BINDINGS = pytest.mark.parametrize("flags", [[EXACT_BINDINGS], pytest.param([], marks=pytest.mark.long)])


@pytest.fixture
def compile_text(local_device, tmp_path):
    def compile_text(text, **options):
        (path := tmp_path / "model.mlir").write_text(text)
        return boardrun.compile(path, local_device, **options)

    return compile_text


def check_drawn(seed, flags, compile_text, folder):
    program = DrawnProgram(seed)
    calls = [program.draw_inputs() for _ in range(8)]
    expected = [program.call(*inputs) for inputs in calls]
    hosted = Hosted(compile_text(program.text, compile_flags=flags), folder)
    np.testing.assert_array_equal(hosted.run(*calls, RESET, *calls), expected * 2)


def test_state_loops_and_branches(compile_text, tmp_path):
    check_drawn(18, [EXACT_BINDINGS], compile_text, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("flags", [[EXACT_BINDINGS], []])
@pytest.mark.parametrize("seed", [*range(22), 27, 44, 53, 69, 70, 106, 129, 166, 248, 461, 619])
def test_more_state_loops_and_branches(seed, flags, compile_text, tmp_path):
    check_drawn(seed, flags, compile_text, tmp_path)


@BINDINGS
def test_a_streaming_model_keeps_its_state_as_litert_does(local_device, tmp_path, flags):
    (path := tmp_path / "memory.tflite").write_bytes(memory())
    reference = LiteRT(str(path))
    reference.allocate_tensors()
    calls = [[np.float32([[step]])] for step in (1, 3, 5, 7)]
    expected = []
    for (step,) in calls:
        reference.set_tensor(0, step)
        reference.invoke()
        expected.append([reference.get_tensor(reference.get_output_details()[0]["index"])])
    hosted = Hosted(boardrun.compile(path, local_device, compile_flags=flags), tmp_path)
    np.testing.assert_array_equal(hosted.run(*calls, RESET, *calls), expected * 2)
    assert hosted.sources.keeps_state


@pytest.mark.long
def test_a_variable_that_an_initializer_sets(local_device, tmp_path):
    (path := tmp_path / "total.tflite").write_bytes(tflite_models.accumulator())
    step = [np.float32([1, 2])]
    outputs = Hosted(boardrun.compile(path, local_device), tmp_path).run(step, step, RESET, step)
    np.testing.assert_array_equal(outputs, [[[11, 22]], [[12, 24]], [[11, 22]]])


def test_a_check_that_fails_names_its_layer_and_leaves_the_state(compile_text, tmp_path):
    compiled = compile_text("""util.global private mutable @total = dense<100> : tensor<4xi32>
    func.func @main(%x: tensor<4xi32>, %divisor: tensor<4xi32>) -> tensor<4xi32> {
      %old = util.global.load @total : tensor<4xi32>
      %quotient = stablehlo.add %x, %old : tensor<4xi32>
      %zero = arith.constant 0 : index
      %first = tensor.extract %divisor[%zero] : tensor<4xi32>
      %at = arith.index_cast %first : i32 to index
      %part = tensor.extract_slice %quotient[%at][1][1] : tensor<4xi32> to tensor<1xi32>
      %new = tensor.insert_slice %part into %quotient[0][1][1] : tensor<1xi32> into tensor<4xi32>
      util.global.store %new, @total : tensor<4xi32>
      return %new : tensor<4xi32>
    }""")
    x = np.int32([1, 2, 3, 4])
    first, failed, second = Hosted(compiled, tmp_path).run([x, x], [x, x + 3], [x, x + 2])
    assert first[0].tolist() == [102, 102, 103, 104]
    assert failed == "tensor.extract_slice at line 8: expected a slice within [4]"
    assert second[0].tolist() == [108, 104, 106, 108]


@pytest.mark.long
def test_onnx_with_an_index_that_is_checked_and_a_loop_and_a_branch(local_device, tmp_path):
    path = onnx_file(
        tmp_path,
        """(float[5, 2] table, int64[3] at, int64 turns, float limit) => (float[3, 2] y) <bool yes = {1}> {
          rows = Gather(table, at)
          grown = Loop(turns, yes, rows) <body = turn (int64 i, bool go, float[3, 2] old)
              => (bool on, float[3, 2] new) {
            on = Identity(go)
            new = Add(old, old)
          }>
          most = ReduceMax<keepdims = 0>(grown)
          is_over = Greater(most, limit)
          y = If(is_over) <then_branch = a () => (float[3, 2] p) { p = Neg(grown) },
                           else_branch = b () => (float[3, 2] q) { q = Mul(grown, rows) }>
        }""",
    )
    table = np.arange(10, dtype=np.float32).reshape(5, 2)
    calls = [[table, np.int64([4, 0, -2]), np.array(turns), np.array(30, np.float32)] for turns in (0, 1, 3)]
    session = onnxruntime.InferenceSession(path)
    expected = [session.run(None, dict(zip(["table", "at", "turns", "limit"], call, strict=True))) for call in calls]
    *outputs, failure = Hosted(boardrun.compile(path, local_device), tmp_path).run(
        *calls, [table, np.int64([4, 5, 0]), *calls[0][2:]]
    )
    np.testing.assert_array_equal(outputs, expected)
    assert "Gather" in failure and "rows" in failure


def test_scalars_and_outputs_that_no_kernel_computes(compile_text, tmp_path):
    compiled = compile_text("""util.global private mutable @calls = 7 : i64
    func.func @main(%x: tensor<3xi8>, %unused: tensor<2xf32>, %n: i32, %f: f32)
        -> (tensor<3xi8>, tensor<3xi8>, tensor<2xi16>, i64, i32, f32) {
      %table = arith.constant dense<[5, -6]> : tensor<2xi16>
      %calls = util.global.load @calls : i64
      %wide = arith.extsi %n : i32 to i64
      %more = arith.addi %calls, %wide : i64
      util.global.store %more, @calls : i64
      %three = arith.constant 3 : i32
      %quotient = arith.floordivsi %n, %three : i32
      %real = arith.sitofp %n : i32 to f32
      %product = arith.mulf %real, %f : f32
      %is_less = arith.cmpf olt, %product, %f : f32
      %least = arith.select %is_less, %product, %f : f32
      return %x, %x, %table, %more, %quotient, %least : tensor<3xi8>, tensor<3xi8>, tensor<2xi16>, i64, i32, f32
    }""")
    x = np.int8([1, 2, 3])
    calls = [[x, np.float32([0, 0]), np.int32(n), np.float32(1.5)] for n in (-10, 4)]
    outputs = [[each.tolist() for each in call] for call in Hosted(compiled, tmp_path).run(*calls)]
    assert outputs == [[[1, 2, 3], [1, 2, 3], [5, -6], -3, -4, -15], [[1, 2, 3], [1, 2, 3], [5, -6], 1, 1, 1.5]]


@pytest.mark.long
def test_subnormal_floats_are_as_in_the_module(compile_text, local_device, tmp_path):
    compiled = compile_text("""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %y = arith.mulf %x, %x : tensor<2xf32>
      return %y : tensor<2xf32>
    }""")
    x = np.float32([1e-20, 3])
    np.testing.assert_array_equal(Hosted(compiled, tmp_path).run([x])[0], local_device.load(compiled).run(x).outputs)


@pytest.mark.long
def test_an_input_that_is_updated_in_place_lasts(local_device, tmp_path):
    hosted = Hosted(boardrun.compile(MODELS / "key_value_cache.mlir", local_device), tmp_path)
    call = [None, np.float32([1, 2, 3, 4]), np.float32([2, 2, 2, 2])]
    np.testing.assert_array_equal(hosted.run(call, call, RESET, call), [[call[1] * 2], [call[1] * 4], [call[1] * 2]])


@pytest.mark.long
def test_parameters_are_weights_and_first_values(compile_text, tmp_path):
    compiled = compile_text("""
    util.global private mutable @state = #flow.parameter.named<"model"::"first"> : tensor<4xf32>
    util.global private @weights = #flow.parameter.named<"model"::"weights"> : tensor<4xf32>
    func.func @main(%x: tensor<2xf32>) -> tensor<4xf32> {
      %old = util.global.load @state : tensor<4xf32>
      %weights = util.global.load @weights : tensor<4xf32>
      %y = arith.mulf %old, %weights : tensor<4xf32>
      %new = tensor.insert_slice %x into %old[0][2][2] : tensor<2xf32> into tensor<4xf32>
      util.global.store %new, @state : tensor<4xf32>
      return %y : tensor<4xf32>
    }""")
    with pytest.raises(boardrun.InputError, match="needs a parameter file for the scope 'model'"):
        write_c(compiled)
    path = tmp_path / "weights.safetensors"
    save_file({"first": np.float32([1, 2, 3, 4]), "weights": np.float32([1, 10, 100, 1000])}, path)
    call = [np.float32([5, 6])]
    outputs = Hosted(compiled, tmp_path, parameters={"model": path}).run(call, call, RESET, call)
    np.testing.assert_array_equal(outputs, [[[1, 20, 300, 4000]], [[5, 20, 600, 4000]], [[1, 20, 300, 4000]]])


@pytest.mark.long
def test_each_function_of_a_saved_module_exports(local_device, tmp_path):
    (path := tmp_path / "two.tflite").write_bytes(tflite_models.two_signatures())
    boardrun.compile(path, local_device).save(tmp_path / "two.vmfb")
    saved = local_device.load(tmp_path / "two.vmfb")
    assert len(saved.functions) == 2
    for name, signature in saved.functions.items():
        inputs = [np.full(each.shape, 3, each.dtype) for each in signature.inputs]
        (outputs,) = Hosted(saved.compiled, tmp_path, function=name).run(inputs)
        np.testing.assert_array_equal(outputs, saved.run(*inputs, function=name).outputs)


def test_a_size_that_depends_on_data_is_refused_with_its_layer(local_device, tmp_path):
    path = onnx_file(tmp_path, "(float[6] x) => (int64[1, n] y) { positive = Relu(x)\n y = NonZero(positive) }")
    compiled = boardrun.compile(path, local_device)
    with pytest.raises(boardrun.ModelError, match=r'cannot export .* depends on the data, at NonZero in "y"'):
        write_c(compiled)
    assert (compiled.footprint.flash_bytes, compiled.footprint.ram_bytes) == (None, None)


@pytest.mark.long
def test_open_sizes_and_modules_of_earlier_releases_are_refused(local_device, tmp_path):
    path = onnx_file(tmp_path, "(float[batch, 2] x) => (float[batch, 2] y) { y = Relu(x) }")
    with pytest.raises(boardrun.ModelError, match="--dims batch=SIZE"):
        write_c(boardrun.compile(path, local_device, dynamic=True))
    assert write_c(boardrun.compile(path, local_device, dims={"batch": 3})).signature.outputs[0].shape == (3, 2)
    with pytest.raises(boardrun.ModelError, match="export its source"):
        write_c(read_compiled("total.vmfb", MODELS.parent / "fixtures/eb1e67b/total.vmfb", None))


@pytest.mark.long
def test_floats_between_the_kernels(compile_text, tmp_path):
    functions = {
        "math.floor %x": np.floor,
        "math.ceil %x": np.ceil,
        "math.absf %x": np.abs,
        "arith.negf %x": np.negative,
        "arith.divf %x, %y": lambda x: x / np.float32(3),
        "arith.subf %x, %y": lambda x: x - np.float32(3),
        "arith.maximumf %x, %y": lambda x: np.maximum(x, np.float32(3)),
    }
    types = ", ".join(["f32"] * len(functions))
    lines = [f"%r{number} = {text} : f32" for number, text in enumerate(functions)]
    lines.append(f"return {', '.join(f'%r{number}' for number in range(len(functions)))} : {types}")
    compiled = compile_text("\n".join([f"func.func @main(%x: f32, %y: f32) -> ({types}) {{", *lines, "}"]))
    values = np.float32([-2.5, -0.5, 0, 0.25, 7, 1e30, -np.inf, np.nan])
    outputs = np.array(Hosted(compiled, tmp_path).run(*([value, np.float32(3)] for value in values)))
    expected = np.transpose([function(values) for function in functions.values()])
    np.testing.assert_array_equal(outputs, expected)
    np.testing.assert_array_equal(np.signbit(outputs[:-1]), np.signbit(expected[:-1]))


@pytest.mark.long
def test_an_input_that_is_never_read_spoils_no_other(compile_text, tmp_path):
    compiled = compile_text("""func.func @main(%unused: tensor<4xf32>, %x: tensor<4xf32>) -> tensor<4xf32> {
      return %x : tensor<4xf32>
    }""")
    x = np.float32([1, 2, 3, 4])
    np.testing.assert_array_equal(Hosted(compiled, tmp_path).run([-x, x]), [[x]])


@pytest.mark.long
@pytest.mark.parametrize(("row_bytes", "windows"), [(4, 1), (64, 1), (3, 2)])
def test_a_streaming_models_window_slides_in_place_by_whole_words(compile_text, tmp_path, row_bytes, windows):
    row, kept, window = (f"tensor<{rows}x{row_bytes}xi8>" for rows in (1, 256, 257))
    total = f"tensor<{row_bytes}xi8>"
    text = f"""util.global private mutable @past = dense<1> : {kept}
    func.func @main(%x: {row}) -> {total} {{
      %past = util.global.load @past : {kept}
      %window = tensor.concat dim(0) %past, %x : ({kept}, {row}) -> {window}
      %zero = stablehlo.constant dense<0> : tensor<i8>
      %sum = stablehlo.reduce(%window init: %zero) applies stablehlo.add across dimensions = [0]
          : ({window}, tensor<i8>) -> {total}
      %new = tensor.extract_slice %window[1, 0][256, {row_bytes}][1, 1] : {window} to {kept}
      util.global.store %new, @past : {kept}
      return %sum : {total}
    }}"""
    hosted = Hosted(compile_text(text, compile_flags=[EXACT_BINDINGS]), tmp_path)
    rows = np.random.default_rng(0).integers(-128, 128, (300, 1, row_bytes), np.int8)
    stream = np.concatenate([np.ones((256, 1, row_bytes), np.int8), rows])
    expected = [[stream[start : start + 257].sum(axis=(0, 1), dtype=np.int8)] for start in range(len(rows))]
    np.testing.assert_array_equal(hosted.run(*([each] for each in rows)), expected)
    assert hosted.sources.arena_bytes <= windows * 257 * row_bytes + 256


@pytest.mark.long
@pytest.mark.parametrize("batch", [1, 2])
def test_a_bidirectional_lstm_keeps_no_copy_of_its_weights_for_each_step(local_device, tmp_path, batch):
    path = onnx_file(
        tmp_path,
        f"""(float[20, {batch}, 16] x) => (float[20, 2, {batch}, 8] y) {{
          y = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r)
        }}""",
    )
    chance = np.random.default_rng(0)
    model = onnx.load(path)
    for name, shape in (("w", (2, 32, 16)), ("r", (2, 32, 8))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(chance.standard_normal(shape, np.float32), name))
    onnx.save(model, path)
    x = chance.standard_normal((20, batch, 16), np.float32)
    hosted = Hosted(boardrun.compile(path, local_device, compile_flags=[EXACT_BINDINGS]), tmp_path)
    np.testing.assert_allclose(hosted.run([x])[0], onnxruntime.InferenceSession(path).run(None, {"x": x}), atol=1e-5)
    assert hosted.sources.arena_bytes < 10 * x.nbytes


DAMAGE = {
    "no call": {"steps": [{"kind": "return"}]},
    "too small an arena": {"arena_bytes": 8},
    "text for a number": {"alignment": "8\n#error"},
    "another shape": {"output_shapes": [[3]]},
    "no outputs": {"outputs": []},
}
DAMAGED_STEPS = [
    {"kind": "compute", "operation": "system()", "bits": 32, "operands": [1], "result": {"number": 1, "bits": 32}},
    {"kind": "compute", "operation": "addf", "bits": 16, "operands": [1, 1], "result": {"number": 1, "bits": 16}},
    {"kind": "copy"},
    {"kind": "jump", "label": 99},
    {"kind": "allocate"},
]


@pytest.mark.long
def test_a_damaged_list_of_launches_is_refused(compile_text):
    function = compile_text("""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      return %x : tensor<4xf32>
    }""").module.function(None)
    stamp = function.stamp(PROGRAM_STAMP)
    assert read_program(function).inputs[0].size == 16
    for change in [*DAMAGE.values(), *({"steps": [*stamp["steps"], step]} for step in DAMAGED_STEPS)]:
        with pytest.raises(NotExportableError, match="compile it again"):
            read_program(replace(function, reflection={PROGRAM_STAMP: json.dumps(stamp | change)}))
    given = replace(function.signature.inputs[0], shape=("4}\n#error",))
    with pytest.raises(NotExportableError, match="for other inputs or outputs"):
        read_program(replace(function, signature=replace(function.signature, inputs=(given,))))


@pytest.mark.long
def test_a_wake_words_windows_need_little_more_than_their_own_bytes(tmp_path):
    require_core_emulators()
    (path := tmp_path / "stream.tflite").write_bytes(int8_models.streaming_network(stages=4, rows=15, channels=32))
    compiled = boardrun.compile(path, "qemu:cortex-m4")
    exported = compiled.export(tmp_path / "firmware")
    assert exported.check.compared_calls == 3
    program, _ = compiled.program_of(compiled.module.function(None))
    calls = program.steps[start_of_call(program.steps) :]
    assert [step.operands for step in calls if isinstance(step, Copy)] == [(15 * 32,)] * 4
    window_bytes = 16 * 32
    scratch_bytes = 2 * window_bytes  # a dense layer's input, widened to 16 bits
    assert exported.arena_bytes <= 4 * window_bytes + scratch_bytes + 128


@pytest.mark.long
def test_an_index_is_passed_with_all_its_bits(compile_text, tmp_path):
    compiled = compile_text("func.func @main(%i: index) -> index { return %i : index }")
    assert Hosted(compiled, tmp_path).run([np.int64(-(2**40))]) == [[-(2**40)]]


@pytest.mark.long
def test_torchs_scalars_are_passed_as_the_signature_says(compile_text, tmp_path):
    compiled = compile_text("""
    func.func @main(%x: !torch.vtensor<[2],f32>, %n: !torch.int, %f: !torch.float, %b: !torch.bool)
        -> (!torch.vtensor<[2],f32>, !torch.int, !torch.float, !torch.bool) {
      %y = torch.aten.add.Scalar %x, %f, %n
          : !torch.vtensor<[2],f32>, !torch.float, !torch.int -> !torch.vtensor<[2],f32>
      return %y, %n, %f, %b : !torch.vtensor<[2],f32>, !torch.int, !torch.float, !torch.bool
    }""")
    (outputs,) = Hosted(compiled, tmp_path).run([np.float32([1, 2]), np.int64(-3), np.float64(0.5), np.int32(1)])
    assert [each.tolist() for each in outputs] == [[-0.5, 0.5], -3, 0.5, 1]


@pytest.mark.long
def test_a_signature_file_that_names_a_fixed_size_does_not_open_it(compile_text, tmp_path):
    argument = {"name": "x", "shape": ["n"], "dtype": "float32"}
    described = {"functions": {"main": {"inputs": [argument], "outputs": [argument]}}}
    (path := tmp_path / "signature.json").write_text(json.dumps(described))
    text = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> { return %x : tensor<3xf32> }"
    assert "#define NET_INPUT_0_SHAPE {3}" in write_c(compile_text(text, signature=path), "net").header


@pytest.mark.long
def test_a_function_with_fences_exports(compile_text, tmp_path):
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %y = arith.mulf %x, %x : tensor<2xf32>
      return %y : tensor<2xf32>
    }"""
    compiled = compile_text(text, compile_flags=["--iree-execution-model=async-external"])
    np.testing.assert_array_equal(Hosted(compiled, tmp_path).run([np.float32([2, 3])]), [[[4, 9]]])
