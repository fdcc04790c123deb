"""No interface lets a model go on after an update or its state was lost. What loses nothing still works."""

import json

import numpy as np
import pytest
from iree.compiler import compile_file

import boardrun
from support import MODELS, require_core_emulators
from support.commands import cli
from support.modules import BASICS, FOUR, spin

CACHE = MODELS / "key_value_cache.mlir"
ZEROS = np.zeros(4, np.float32)
ONES = np.ones(4, np.float32)
FOR_EVER = np.array([2**30], np.int32)

# Each function counts in a global or in its cache, after a loop of `turns * turns` steps.
SLOW_COUNTERS = """
util.global private mutable @total = dense<0.0> : tensor<1xf32>
func.func @in_global(%turns: tensor<1xi32>) -> tensor<1xf32> {
  %old = util.global.load @total : tensor<1xf32>
  %new = func.call @count(%old, %turns) : (tensor<1xf32>, tensor<1xi32>) -> tensor<1xf32>
  util.global.store %new, @total : tensor<1xf32>
  return %new : tensor<1xf32>
}
func.func @in_cache(%cache: tensor<1xf32> {iree.abi.output = 0 : index}, %turns: tensor<1xi32>) -> tensor<1xf32> {
  %new = func.call @count(%cache, %turns) : (tensor<1xf32>, tensor<1xi32>) -> tensor<1xf32>
  return %new : tensor<1xf32>
}
func.func private @count(%old: tensor<1xf32>, %turns: tensor<1xi32>) -> tensor<1xf32> {
  %new = linalg.map ins(%turns : tensor<1xi32>) outs(%old : tensor<1xf32>) (%n: i32, %start: f32) {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %one = arith.constant 1.0 : f32
    %outer = scf.for %i = %c0 to %n step %c1 iter_args(%x = %start) -> f32 : i32 {
      %inner = scf.for %j = %c0 to %n step %c1 iter_args(%y = %x) -> f32 : i32 {
        %next = arith.addf %y, %one : f32
        scf.yield %next : f32
      }
      scf.yield %inner : f32
    }
    linalg.yield %outer : f32
  }
  return %new : tensor<1xf32>
}"""


# Each function counts before it looks up an index, which may be out of range.
COUNT_THEN_LOOK_UP = """
util.global private mutable @total = dense<0.0> : tensor<4xf32>
func.func @in_global(%at: tensor<i32>) -> tensor<f32> {
  %old = util.global.load @total : tensor<4xf32>
  %new = func.call @count(%old) : (tensor<4xf32>) -> tensor<4xf32>
  util.global.store %new, @total : tensor<4xf32>
  %found = func.call @look_up(%new, %at) : (tensor<4xf32>, tensor<i32>) -> tensor<f32>
  return %found : tensor<f32>
}
func.func @in_cache(%cache: tensor<4xf32> {iree.abi.output = 0 : index}, %at: tensor<i32>)
    -> (tensor<4xf32>, tensor<f32>) {
  %new = func.call @count(%cache) : (tensor<4xf32>) -> tensor<4xf32>
  %found = func.call @look_up(%new, %at) : (tensor<4xf32>, tensor<i32>) -> tensor<f32>
  return %new, %found : tensor<4xf32>, tensor<f32>
}
func.func private @count(%old: tensor<4xf32>) -> tensor<4xf32> {
  %one = arith.constant dense<1.0> : tensor<4xf32>
  %new = arith.addf %old, %one : tensor<4xf32>
  return %new : tensor<4xf32>
}
func.func private @look_up(%table: tensor<4xf32>, %at: tensor<i32>) -> tensor<f32> {
  %empty = tensor.empty() : tensor<f32>
  %found = linalg.map ins(%at : tensor<i32>) outs(%empty : tensor<f32>) (%number: i32, %unused: f32) {
    %index = arith.index_cast %number : i32 to index
    %value = tensor.extract %table[%index] : tensor<4xf32>
    linalg.yield %value : f32
  }
  return %found : tensor<f32>
}"""


@pytest.fixture
def device():
    with boardrun.connect("local") as device:
        yield device


@pytest.fixture(scope="module")
def counters(tmp_path_factory):
    path = tmp_path_factory.mktemp("state") / "counters.mlir"
    path.write_text(SLOW_COUNTERS)
    return path


def test_calls_that_were_sent_behind_a_lost_one_do_not_run(device, counters):
    model = device.load(counters)
    results = model.run_many([([1],), (FOR_EVER,), ([1],)], function="in_global", timeout=0.3)
    assert next(results).outputs[0] == 1
    with pytest.raises(boardrun.DeadlineError, match=r"refuses further calls.*reset\(\)"):
        next(results)
    for use in (model.run, model.benchmark, model.profile):
        with pytest.raises(boardrun.ModelError, match="lost its state"):
            use([1], function="in_global")
    model.reset()
    assert model.run([1], function="in_global").outputs[0] == 1


def test_a_model_that_was_in_its_first_state_has_lost_nothing(device):
    model = device.load(BASICS)
    model.run(FOUR, FOUR, function="mul")
    with pytest.raises(boardrun.DeadlineError, match="the next call works"):
        spin(model, timeout=0.1)
    assert model.run(function="tick").outputs[0] == 1


def test_a_cache_whose_update_was_stopped_is_not_used_again(device, counters):
    model = device.load(counters)
    cache = device.put(ZEROS[:1], mutable=True)
    model.run(cache, [1], function="in_cache")
    with pytest.raises(boardrun.DeadlineError, match="was updating are lost"):
        model.run(cache, FOR_EVER, function="in_cache", timeout=0.1)
    with pytest.raises(boardrun.InputError, match="Make a new one"):
        model.run(cache, [1], function="in_cache")
    assert model.run(device.put(ONES[:1], mutable=True), [1], function="in_cache").outputs[0] == 2


@pytest.mark.parametrize("address", ["local", pytest.param("qemu:riscv32", marks=pytest.mark.slow)])
def test_a_call_that_fails_a_check_leaves_no_half_update_in_use(tmp_path, address):
    if address != "local":
        require_core_emulators()
    (source := tmp_path / "look_up.mlir").write_text(COUNT_THEN_LOOK_UP)
    with boardrun.connect(address) as device:
        model = device.load(source)
        with pytest.raises(boardrun.InputError):
            model.run(9, function="in_global")
        assert model.run(0, function="in_global").outputs[0] == 1  # it had no state to lose

        with pytest.raises(boardrun.InputError):
            model.benchmark(0, function="in_global", cpus=[999])
        assert model.run(0, function="in_global").outputs[0] == 2  # no call was made

        with pytest.raises(boardrun.InputError, match=r"half updated.*reset\(\)"):
            model.run(9, function="in_global")
        with pytest.raises(boardrun.ModelError, match="lost its state"):
            model.run(0, function="in_global")
        model.reset()

        cache = device.put(ZEROS, mutable=True)
        with pytest.raises(boardrun.InputError, match="was updating are lost"):
            model.run(cache, 9, function="in_cache")
        with pytest.raises(boardrun.InputError, match="Make a new one"):
            model.run(cache, 0, function="in_cache")


@pytest.mark.slow
def test_a_cache_is_lost_with_its_update_under_offload_too(counters):
    require_core_emulators()
    with boardrun.connect("qemu:riscv32") as device:
        model, cache = device.load(counters), device.put(ZEROS[:1], mutable=True)
        with pytest.raises(boardrun.DeadlineError, match="was updating are lost"):
            model.run(cache, FOR_EVER, function="in_cache", timeout=0.2)
        with pytest.raises(boardrun.InputError, match="Make a new one"):
            cache.numpy()


def test_a_module_from_elsewhere_may_have_been_updating_any_mutable_input(device, counters):
    module = compile_file(str(counters), extra_args=list(device.info.compile_flags))
    model, cache = device.load(module), device.put(ZEROS[:1], mutable=True)
    with pytest.raises(boardrun.DeadlineError, match="was updating are lost"):
        model.run(cache, FOR_EVER, function="in_cache", timeout=0.1)


def test_an_execution_session_refuses_both(counters):
    with boardrun.ExecutionSession("local") as session:
        session.load_model(counters, function="in_cache")
        session.set_input(0, ZEROS[:1])
        session.set_input(1, [1])
        with pytest.raises(boardrun.InputError, match="mutable=True"):
            session.run()

        session.load_model(counters, function="in_global")
        session.set_input(0, [0])
        session.run()
        session.set_input(0, FOR_EVER)
        with pytest.raises(boardrun.DeadlineError):
            session.run(timeout=0.1)
        session.set_input(0, [1])
        with pytest.raises(boardrun.ModelError, match=r"lost its state.*load it again"):
            session.run()


def test_a_cache_may_be_an_array_where_no_later_call_needs_it(device):
    model = device.load(CACHE)
    assert len(model.benchmark(ZEROS, FOUR, ONES, runs=2).samples) == 2
    assert model.profile(ZEROS, FOUR, ONES).kernels
    assert model.verify(ZEROS, FOUR, ONES).passed
    inputs = [f"--input=4xf32={value}" for value in (1, 2, 3)]
    cli("run", CACHE, "-d", "local", *inputs, "--expected-output=4xf32=9")


def test_each_case_of_a_suite_starts_with_state_of_its_own(counters, tmp_path):
    cases = {
        "stopped": f'function = "in_global"\ninputs = ["1xi32={FOR_EVER[0]}"]\ntimeout = 0.1',
        "global": 'function = "in_global"\ninputs = ["1xi32=1"]\nexpected_outputs = ["1xf32=1"]',
        "cache": 'function = "in_cache"\ninputs = ["1xf32=4", "1xi32=1"]\nexpected_outputs = ["1xf32=5"]',
    }
    tables = (f'[[cases]]\nname = "{name}"\nmodel = "{counters}"\n{keys}\n' for name, keys in cases.items())
    (suite := tmp_path / "suite.toml").write_text('devices = ["local"]\n' + "".join(tables))
    cli("suite", suite, "--out", tmp_path / "out", status=1)
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    statuses = {case["name"]: case["status"] for case in results["cases"]}
    assert statuses == {"stopped": "failed", "global": "passed", "cache": "passed"}
