"""A repeated call sees every change since the last one, and holds nothing that was freed."""

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import boardrun
from boardrun_proto import messages as pb
from support.leftovers import shared_mappings
from support.modules import BASICS, FOUR, SQUARE, compiled
from support.raw import raw_session

TENSOR = {"dtype": "float32", "shape": [4]}


def test_arrays_of_one_type_in_other_layouts(basics):
    wide = np.arange(8, dtype=np.float32)
    for a in (FOUR, wide[::2], FOUR.astype(">f4"), wide[:0], FOUR[::-1], FOUR):
        assert_array_equal(basics.run(a, a, function="mul").outputs[0], a * a)


def test_a_scalar_is_read_at_each_call(basics):
    assert [basics.run(n, 1.0, 1, 1, function="scalars").outputs[0] for n in (1, 2, 3)] == [2, 4, 6]


@pytest.mark.parametrize("mutable", [False, True])
def test_the_same_run_after_its_memory_and_its_model_were_replaced(agent, mutable):
    def square_of(array):
        session.batch(
            {"free_mem": {"memory": 7}},
            {"alloc_mem": {"memory": 7, "size": 16, "mutable": mutable}},
            {"write_mem": {"memory": 7, "size": 16}},
            data=array.tobytes(),
        )
        return np.frombuffer(session.batch(run, {"get_output": {"model": 1}})[1], np.float32)

    run = {"run": {"model": 1, "inputs": [{"tensor": TENSOR, "memory": 7}]}}
    with raw_session(agent) as session:
        session.load(compiled(SQUARE, agent.info()))
        assert_array_equal([square_of(FOUR), square_of(FOUR + 1)], [FOUR**2, (FOUR + 1) ** 2])
        session.batch({"unload_model": {"model": 1}})
        session.load(compiled(BASICS, agent.info()))
        assert session.batch(run)[0][0].error.code == pb.Error.BAD_INPUT


def test_a_freed_mutable_tensor_leaves_the_agent_and_the_worker(agent, device, basics):
    def held():
        return [
            (each.num_fds(), shared_mappings(each)) for each in (psutil.Process(agent.process.pid), *agent.workers())
        ]

    basics.run(FOUR, FOUR, function="mul")
    before = held()
    with device.put(FOUR, mutable=True) as tensor:
        basics.run(tensor, FOUR, function="mul")
        assert all(now > then for now, then in zip(held(), before, strict=True))
    assert all(now <= then for now, then in zip(held(), before, strict=True))


def test_freeing_one_does_not_hide_that_its_worker_died(agent, device, basics):
    with device.put(FOUR, mutable=True) as tensor:
        basics.run(tensor, FOUR, function="mul")
        agent.workers()[0].kill()
    with pytest.raises(boardrun.CrashError):
        basics.run(function="tick")


def test_the_limit_on_mutable_tensors(device):
    tensors = [device.put(FOUR, mutable=True) for _ in range(device.info.limits["max_mutable_allocations"])]
    with pytest.raises(boardrun.InputError, match="1024 mutable tensors"):
        device.put(FOUR, mutable=True)
    tensors.pop().free()
    assert_array_equal(device.put(FOUR, mutable=True).numpy(), FOUR)


@pytest.mark.parametrize(
    "text",
    [
        """func.func @main(%x: tensor<4xf32>, %out: tensor<4xf32> {iree.abi.output = 0 : index}) -> tensor<4xf32> {
          %y = arith.addf %x, %x : tensor<4xf32>
          return %y : tensor<4xf32>
        }""",
        """func.func @main(%x: tensor<4xf32>, %out: !hal.buffer_view) -> tensor<4xf32> {
          %y = arith.addf %x, %x : tensor<4xf32>
          %z = hal.tensor.alias %y : tensor<4xf32> to %out : !hal.buffer_view
          return %z : tensor<4xf32>
        }""",
    ],
    ids=["output", "alias"],
)
def test_mlirs_own_ways_to_write_to_an_input(device, tmp_path, text):
    (tmp_path / "model.mlir").write_text(text)
    model, out = device.load(tmp_path / "model.mlir"), device.put(FOUR, mutable=True)
    model.run(FOUR, out)
    assert_array_equal(out.numpy(), 2 * FOUR)
    # The function never reads that input, so it is no cache, and an array loses nothing.
    assert_array_equal(model.run(FOUR, FOUR).outputs[0], 2 * FOUR)


@pytest.mark.long
def test_as_many_tensors_as_a_session_holds_can_be_collected_at_once(device, basics):
    byte = np.int8([1])
    pairs = device.info.limits["max_allocations"] // 2
    results = [basics.run(byte, byte, function="swap", keep_outputs=True) for _ in range(pairs)]
    with pytest.raises(boardrun.InputError, match="free some first"):
        device.put(byte)
    del results
    assert_array_equal(device.put(byte).numpy(), byte)
