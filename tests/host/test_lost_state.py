"""No interface lets a model go on after an update or its state was lost. What loses nothing still works."""

import numpy as np
import pytest

import boardrun
from support import MODELS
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


@pytest.mark.filterwarnings("ignore:pcycles is an estimate")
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
