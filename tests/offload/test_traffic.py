"""Tensors stay on the core, and answers are right whatever a module does to them there."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from iree.compiler import tools
from numpy.testing import assert_array_equal

import boardrun
from boardrun.client.memory import DeviceMemory
from boardrun.client.model import run_alone
from boardrun_proto import vmfb
from support import require_core_emulators
from support.modules import BASICS, FOUR, SQUARE
from support.weighty import bytes_moved, newest_emulator

pytestmark = pytest.mark.slow
TRANSFERS, RESIDENT = (Path(__file__).with_name(f"{name}.mlir") for name in ("transfers", "resident"))
LITTLE = 32 << 10  # the tensors that must stay have 256 KiB
SCATTERED = np.random.default_rng(0).integers(-99, 99, 70, np.int8)


@pytest.fixture(scope="module")
def core():
    require_core_emulators()
    with boardrun.connect("qemu:riscv32?memory=16M") as device:
        yield device


def foreign(device, folder, source, *flags):
    """A module as iree-compile makes it, without boardrun's flags. Also returns its imports."""
    module = folder / "foreign.vmfb"
    target = [flag for flag in device.info.compile_flags if "target" in flag]
    tools.compile_str(source, extra_args=[*target, *flags], output_file=str(module))
    with module.open("rb") as file:
        return module, {name.partition(".")[2] for name in vmfb.read_imports(file)}


def overwrite(tensor, value):
    """The protocol allows it, although the Python client has no method for it."""
    DeviceMemory(tensor._handle, 4 * 65536).write(np.full(65536, value, np.float32))


def assert_transfers_are_right(model):
    square = np.arange(16, dtype=np.int16).reshape(4, 4)
    assert_array_equal(
        model.run(square, function="pad").outputs[0], np.pad(square, ((1, 1), (2, 1)), constant_values=7)
    )
    for at, count in ((0, 70), (3, 21), (8, 16), (5, 1)):
        assert_array_equal(model.run(-3, count, function="splat").outputs[0], np.full(count, -3))
        assert_array_equal(model.run(SCATTERED, at, count, function="slice").outputs[0], SCATTERED[at : at + count])
    eight = np.arange(8, dtype=np.float32)
    for three in (FOUR[:3], FOUR[:3], -FOUR[1:]):
        assert_array_equal(
            model.run(eight, three, function="splice").outputs[0], 2 * np.r_[0, 1, three, eight[5:] ** 2]
        )
    assert_array_equal(model.run([7, 1, -2, 0], function="double").outputs[0], [112, 16, -32, 4])
    assert_array_equal(model.run(FOUR, function="poke").outputs[0], [-2, 18, -6, -8])
    assert [model.run(2.0, function="add").outputs[0][0] for _ in range(3)] == [3, 5, 7]


def test_fills_copies_loads_and_stores_reach_the_core(core, tmp_path):
    module, imports = foreign(core, tmp_path, TRANSFERS.read_text())
    assert {"command_buffer.fill_buffer", "command_buffer.copy_buffer", "device.queue.fill"} <= imports
    assert {"device.queue.copy", "buffer.load", "buffer.store"} <= imports
    model = core.load(module)
    assert_transfers_are_right(model)
    moved, result = bytes_moved(lambda: model.run(1.0, function="add"))
    assert result.outputs[0] == 8 and moved < LITTLE
    benchmark = model.benchmark(1.0, function="add", runs=5, warmup=4)
    assert {sample.cycles for sample in benchmark.samples} == {result.cycles}
    assert model.run(0.0, function="add").outputs[0] == 8 + 5 + 4
    once = model.run([7, 1, -2, 0], function="double").cycles
    assert [sample.cycles for sample in model.benchmark([7, 1, -2, 0], function="double", runs=3).samples] == [once] * 3


@pytest.mark.long
@pytest.mark.parametrize("flag", ["--iree-hal-indirect-command-buffers=false", "--iree-execution-model=async-external"])
def test_so_they_do_in_other_forms_of_module(core, tmp_path, flag):
    assert_transfers_are_right(core.load(foreign(core, tmp_path, TRANSFERS.read_text(), flag)[0]))


def test_a_module_that_could_read_a_tensor_unnoticed_is_still_right(core, tmp_path):
    tracer = 'func.func @show(%x: tensor<1xf32>) {\n flow.tensor.trace "x" = [%x : tensor<1xf32>]\n return\n }'
    module, imports = foreign(core, tmp_path, TRANSFERS.read_text() + tracer)
    assert "buffer_view.trace" in imports
    model = core.load(module)
    assert_transfers_are_right(model)
    assert bytes_moved(lambda: model.run(1.0, function="add"))[0] > 4 * 65536


@pytest.mark.long
def test_gathered_parameters(core, tmp_path):
    source = """
    util.global private @a = #flow.parameter.named<"model"::"a"> : tensor<4xf32>
    util.global private @b = #flow.parameter.named<"model"::"b"> : tensor<4xf32>
    func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %a = util.global.load @a : tensor<4xf32>
      %b = util.global.load @b : tensor<4xf32>
      %0 = arith.mulf %a, %x : tensor<4xf32>
      %1 = arith.addf %b, %0 : tensor<4xf32>
      return %1 : tensor<4xf32>
    }"""
    module, imports = foreign(core, tmp_path, source, "--iree-stream-resource-memory-model=discrete")
    assert "gather" in imports
    safetensors.numpy.save_file({"a": FOUR + 1, "b": -FOUR}, weights := tmp_path / "weights.safetensors")
    assert_array_equal(core.load(module, parameters={"model": weights}).run(FOUR).outputs[0], FOUR * FOUR)


def test_a_mutable_tensor_stays_until_it_is_wanted(core):
    model, cache = core.load(RESIDENT), core.put(np.zeros(65536, np.float32), mutable=True)
    model.run(cache)
    moved, outputs = bytes_moved(lambda: [model.run(cache).outputs[0][0] for _ in range(3)])
    assert outputs == [4, 9, 16] and moved < LITTLE
    assert_array_equal(cache.numpy(), 4)
    moved, result = bytes_moved(lambda: model.run(cache))
    assert result.outputs[0] == 25 and moved < LITTLE
    overwrite(cache, 10)
    assert model.run(cache).outputs[0] == 121
    with core.load(RESIDENT) as other:
        assert [each.run(cache).outputs[0] for each in (other, model, other)] == [144, 169, 196]
    assert_array_equal(cache.numpy(), 14)


def test_a_tensor_that_goes_with_its_core_is_not_passed_off_as_whole(core):
    model = core.load(RESIDENT)
    idle, used = (core.put(np.zeros(65536, np.float32), mutable=True) for _ in range(2))
    model.run(idle), model.run(used)
    newest_emulator().kill()
    with pytest.raises(boardrun.CrashError, match="mutable inputs were on the core, and are lost"):
        model.run(used)
    for use in (used.numpy, lambda: model.run(used)):
        with pytest.raises(boardrun.InputError, match=r"contents of a mutable tensor .* were lost"):
            use()
    assert_array_equal(idle.numpy(), 1)
    overwrite(used, 2)
    assert model.run(used).outputs[0] == 9


@pytest.mark.long
def test_a_global_sees_what_another_model_wrote_to_its_tensor(core, tmp_path):
    source = """
    util.global private mutable @kept : !hal.buffer_view
    func.func @remember(%x: tensor<4xf32>) {
      %view = hal.tensor.export %x : tensor<4xf32> -> !hal.buffer_view
      util.global.store %view, @kept : !hal.buffer_view
      return
    }
    func.func @recall() -> tensor<4xf32> {
      %view = util.global.load @kept : !hal.buffer_view
      %0 = hal.tensor.import %view : !hal.buffer_view -> tensor<4xf32>
      %1 = arith.negf %0 : tensor<4xf32>
      return %1 : tensor<4xf32>
    }"""
    keeper, tensor = core.load(foreign(core, tmp_path, source)[0]), core.put(FOUR, mutable=True)
    keeper.run(tensor, function="remember")
    core.load(SQUARE.with_name("key_value_cache.mlir")).run(tensor, FOUR, FOUR)
    assert_array_equal(keeper.run(function="recall").outputs[0], -2 * FOUR)


def test_many_calls_have_the_outputs_and_counts_of_single_ones(core):
    model = core.load(BASICS)
    turns = [([turn % 7],) for turn in range(60)]
    alone = [model.run(*each, function="spin") for each in turns]
    many = list(model.run_many(turns, function="spin"))
    assert len({result.cycles for result in alone}) == 7
    assert [(r.outputs, r.cycles, r.kernels) for r in many] == [(r.outputs, r.cycles, r.kernels) for r in alone]
    # Either input stays the same for a while, and then lies on the core.
    pairs = [(FOUR + step // 9, FOUR - min(step, 40)) for step in range(90)]
    assert_array_equal([r.outputs[0] for r in model.run_many(pairs, function="mul")], [a * b for a, b in pairs])


@pytest.mark.long
def test_many_calls_of_a_function_that_acts_on_its_inputs_values(core):
    model = core.load(TRANSFERS)
    for function, calls in {
        "double": [([step % 9 + 1, 1, -2, 0],) for step in range(20)],
        "poke": [(FOUR * step,) for step in range(20)],
        "slice": [(SCATTERED, step, 5) for step in range(20)],
        "splice": [(np.arange(8, dtype=np.float32) + step, FOUR[:3] * step) for step in range(20)],
    }.items():
        alone = [model.run(*each, function=function).outputs for each in calls]
        assert_array_equal([result.outputs for result in model.run_many(calls, function=function)], alone)


@pytest.mark.parametrize(
    ("function", "good", "bad", "kind", "words"),
    [
        ("gather", (FOUR, [0]), (FOUR, [2**29 + 12345]), boardrun.CrashError, "kernel gather"),
        ("spin", ([0],), ([2**30],), boardrun.DeadlineError, "within 2 s"),
    ],
)
def test_a_call_that_fails_among_many_takes_no_result_with_it(core, function, good, bad, kind, words):
    model = core.load(BASICS)
    results = []
    with pytest.raises(kind, match=words):
        results.extend(model.run_many([good] * 20 + [bad] + [good] * 5, function=function, timeout=2))
    assert len(results) == 20
    assert model.run(*good, function=function).outputs == results[-1].outputs


def test_an_unchanged_input_travels_no_more(core):
    model, x = core.load(BASICS), np.arange(65536, dtype=np.float32)
    for _ in range(2):
        model.run(x, x, function="mul")
    assert bytes_moved(lambda: model.run(x, x, function="mul"))[0] < x.nbytes + LITTLE
    assert_array_equal(model.run(x, -x, function="mul").outputs[0], -x * x)
    few, many = (bytes_moved(lambda n=runs: model.benchmark(x, x, function="mul", runs=n))[0] for runs in (3, 53))
    assert many - few < 50 * 100


@pytest.mark.long
def test_tensors_make_room_for_each_other(core, tmp_path):
    """Five globals of 3 MiB, on a core with 12."""
    kind = "tensor<786432xf32>"
    (source := tmp_path / "crowd.mlir").write_text(
        "".join(
            f"""
            util.global private mutable @g{n} : {kind}
            func.func @set{n}(%x: {kind}) {{
              %0 = arith.addf %x, %x : {kind}
              util.global.store %0, @g{n} : {kind}
              return
            }}
            func.func @get{n}() -> {kind} {{
              %0 = util.global.load @g{n} : {kind}
              %1 = arith.negf %0 : {kind}
              return %1 : {kind}
            }}"""
            for n in range(5)
        )
    )
    model, values = core.load(source), np.random.default_rng(0).random((5, 786432), np.float32)
    for n, value in enumerate(values):
        model.run(value, function=f"set{n}")
    for n in (4, 0, 2, 1, 3, 0):
        assert_array_equal(model.run(function=f"get{n}").outputs[0], -2 * values[n])


@pytest.mark.long
def test_more_launches_and_samples_than_the_queue_holds(core, tmp_path):
    (source := tmp_path / "turns.mlir").write_text("""
    func.func @main(%x: tensor<4xi32>, %turns: index) -> tensor<4xi32> {
      %zero = arith.constant 0 : index
      %next = arith.constant 1 : index
      %end = scf.for %turn = %zero to %turns step %next iter_args(%a = %x) -> tensor<4xi32> {
        %n = arith.index_cast %turn : index to i32
        %all = flow.tensor.splat %n : tensor<4xi32>
        %b = arith.addi %a, %all : tensor<4xi32>
        scf.yield %b : tensor<4xi32>
      }
      return %end : tensor<4xi32>
    }""")
    model = core.load(source)
    result = model.run([0, 1, 2, 3], 9000)
    assert_array_equal(result.outputs[0], np.arange(4) + sum(range(9000)))
    assert sum(kernel.launches for kernel in result.kernels) >= 9000
    assert {sample.cycles for sample in model.benchmark([0, 1, 2, 3], 9000, runs=3).samples} == {result.cycles}
    samples = model.benchmark([0, 1, 2, 3], 2, runs=9000).samples
    assert [sample.cycles for sample in samples] == [model.run([0, 1, 2, 3], 2).cycles] * 9000


@pytest.mark.long
def test_a_failed_call_does_not_tie_its_tensor_to_the_core(core, tmp_path):
    step = RESIDENT.read_text()
    failing = step.replace("@step", "@fail").replace(
        "%zero = ", '%no = arith.constant false\ncf.assert %no, "no"\n%zero = '
    )
    (source := tmp_path / "failing.mlir").write_text(step + failing)
    model, zeros = core.load(source), np.zeros(65536, np.float32)
    cache = core.put(zeros, mutable=True)
    with pytest.raises(boardrun.Error, match=r"cf\.assert at line \d+: no"):
        model.run(cache, function="fail")
    overwrite(cache, 0)
    model.run(cache, function="step")
    run_alone(model, [zeros], function="step")
    newest_emulator().kill()
    with pytest.raises(boardrun.CrashError, match="device tensors are untouched"):
        run_alone(model, [zeros], function="step")
    assert_array_equal(cache.numpy(), 1)


@pytest.mark.long
def test_a_timeout_also_ends_the_wait_for_a_silent_core(core):
    model, cache = core.load(RESIDENT), core.put(np.zeros(65536, np.float32), mutable=True)
    model.run(cache)
    newest_emulator().suspend()
    with pytest.raises(boardrun.InputError, match="were lost"):
        model.run(cache, timeout=1)


@pytest.mark.long
def test_a_benchmark_has_its_own_peak_of_memory(core):
    model, large = core.load(BASICS), np.ones(1 << 18, np.float32)
    sizes = (FOUR, large, FOUR)
    first, most, last = (model.benchmark(x, x, function="mul", runs=2).peak_memory_bytes for x in sizes)
    assert first == last < most - 2 * large.nbytes


@pytest.mark.long
def test_calls_that_grow_dearer_stop_near_the_time_limit(core, tmp_path):
    growing = """
    util.global private mutable @turns = dense<1> : tensor<1xi32>
    func.func @grow() -> tensor<1xf32> {
      %now = util.global.load @turns : tensor<1xi32>
      %step = arith.constant dense<1> : tensor<1xi32>
      %more = arith.addi %now, %step : tensor<1xi32>
      util.global.store %more, @turns : tensor<1xi32>
      %0 = func.call @spin(%now) : (tensor<1xi32>) -> tensor<1xf32>
      return %0 : tensor<1xf32>
    }"""
    (source := tmp_path / "growing.mlir").write_text(BASICS.read_text() + growing)
    # Call n takes n * n steps, so 2000 calls would take many times the limit.
    assert len(core.load(source).benchmark(function="grow", runs=100_000, max_seconds=1).samples) < 2000
