"""Batches that come in one pack behave as if each had come alone."""

import grpc
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from boardrun_proto import messages as pb
from support import wait_until
from support.modules import BASICS, FOUR, compiled
from support.raw import raw_session

ENDLESS = 2**30
FAR = 2**29 + 12345


def call(function, *arrays, outputs=1, timeout=None):
    inputs = [{"tensor": {"dtype": array.dtype.name, "shape": array.shape}} for array in arrays]
    run = {"model": 1, "function": function, "inputs": inputs, "timeout_seconds": timeout}
    fetches = [{"get_output": {"model": 1, "index": index}} for index in range(outputs)]
    return pb.Request(operations=[{"run": run}, *fetches], data=b"".join(array.tobytes() for array in arrays))


def spin(turns, timeout=None):
    return call("spin", np.int32([turns]), timeout=timeout)


def gather(index):
    return call("gather", FOUR, np.int32([index]))


def outcome(session, request, dtype=np.float32):
    """The outputs' elements, or the error's code."""
    results, data = session.receive(len(request.operations))
    if results[-1].HasField("error"):
        return pb.Error.Code.Name(results[-1].error.code)
    return np.frombuffer(data, dtype).tolist()


def outcomes(session, requests, dtype=np.float32):
    session.send_pack(requests)
    return [outcome(session, request, dtype) for request in requests]


@pytest.fixture
def session(agent):
    module = compiled(BASICS, agent.info())
    with raw_session(agent) as opened:
        opened.load(module)
        yield opened


def test_a_pack_wakes_the_worker_once_and_shares_its_replies(agent, session):
    requests = [call("mul", FOUR * step, FOUR) for step in range(200)]
    outcomes(session, requests)
    (worker,) = agent.workers()
    sleeps = worker.num_ctx_switches().voluntary
    messages = session.messages
    assert_array_equal(outcomes(session, requests), np.outer(range(200), FOUR * FOUR))
    assert worker.num_ctx_switches().voluntary - sleeps < 10
    assert session.messages - messages < 50


def test_each_call_has_its_own_count(session):
    session.send_pack([spin(1), spin(2000), spin(1), spin(1), spin(1)])
    first, long, *others = (session.receive(2)[0][0].run.counts.usecs for _ in range(5))
    assert len({first, long, *others}) > 2
    assert long > 100 * min(others)  # four million steps, and one


def test_mixed_shapes_and_functions(session):
    random = np.random.default_rng(0)
    pairs = [random.integers(-9, 9, (2, size)).astype(np.float32) for size in random.choice([0, 3, 3, 900], 40)]
    requests = [call("mul", *pair) for pair in pairs]
    requests[7:7] = [call("square_rank0", np.array(3, np.float32))] * 2
    expected = [(a * b).tolist() for a, b in pairs]
    assert outcomes(session, requests) == [*expected[:7], [9], [9], *expected[7:]]


def test_outputs_that_are_the_inputs_themselves(session):
    requests = [call("swap", np.int8([step]), np.int8([-step, 1]), outputs=2) for step in range(9)]
    assert outcomes(session, requests, np.int8) == [[-step, 1, step] for step in range(9)]


def test_state_advances_once_for_each_call(session):
    refused = call("tick", FOUR)
    requests = [call("tick")] * 3 + [refused] + [call("tick")] * 2
    assert outcomes(session, requests, np.int32) == [[1], [2], [3], "BAD_INPUT", [4], [5]]


def test_an_input_that_a_global_keeps_is_not_overwritten(session):
    for step in (1, 2):
        requests = [call("remember", FOUR * step, outputs=0), call("mul", -FOUR, -FOUR), call("recall")]
        assert outcomes(session, requests) == [[], (FOUR * FOUR).tolist(), (FOUR * step).tolist()]


def test_other_operations_keep_their_places(session):
    def write(array):
        return pb.Request(operations=[{"write_mem": {"memory": 7, "size": 16}}], data=array.tobytes())

    session.batch({"alloc_mem": {"memory": 7, "size": 16}})
    scale = call("mul", FOUR, FOUR)
    scale.operations[0].run.inputs[0].memory = 7
    scale.data = FOUR.tobytes()
    found = outcomes(session, [scale, scale, write(FOUR), scale, scale, write(-FOUR), scale])
    assert found == [[0] * 4, [0] * 4, [], [1, 4, 9, 16], [1, 4, 9, 16], [], [-1, -4, -9, -16]]


def test_a_call_with_too_little_data_fails_alone(session):
    short = gather(0)
    short.data = short.data[:-1]
    assert outcomes(session, [gather(0), gather(0), short, gather(0)]) == [[1], [1], "BAD_INPUT", [1]]


def test_a_crash_is_that_of_one_call(session):
    requests = [gather(0)] * 3 + [gather(FAR)] + [gather(0)] * 2
    assert outcomes(session, requests) == [[1]] * 3 + ["CRASHED"] + [[1]] * 2


def test_no_call_goes_on_from_state_that_a_crash_lost(session):
    requests = [call("tick"), call("tick"), gather(FAR), call("tick")]
    assert outcomes(session, requests, np.int32) == [[1], [2], "CRASHED", "BAD_MODEL"]


def test_each_call_has_its_own_timeout(session):
    requests = [spin(0, timeout=60), spin(ENDLESS, timeout=0.05), spin(0, timeout=60), spin(0)]
    assert outcomes(session, requests) == [[0.5], "DEADLINE", [0.5], [0.5]]


def test_results_come_while_a_later_call_runs_which_can_be_cancelled(agent, session):
    requests = [spin(0), spin(0), spin(ENDLESS), spin(ENDLESS), spin(0)]
    session.send_pack(requests)
    assert [outcome(session, request) for request in requests[:2]] == [[0.5], [0.5]]
    wait_until(lambda: agent.workers()[0].status() == psutil.STATUS_RUNNING)
    session.cancel([4, 5])  # after those that opened the session and loaded the model
    assert [outcome(session, request) for request in requests[2:]] == ["CANCELLED", "CANCELLED", [0.5]]


def test_a_call_that_was_cancelled_ahead_leaves_no_state_behind(session):
    session.cancel([3])
    assert outcomes(session, [call("tick")] * 3, np.int32) == [[1], "CANCELLED", [2]]


@pytest.mark.parametrize(
    "pack",
    [
        pb.Request(pack=[b""], data=b"1"),
        pb.Request(pack=[b""], operations=[{"find_files": {}}]),
        pb.Request(pack=[pb.Request(pack=[b""]).SerializeToString()]),
        pb.Request(pack=[b""] * 257),
        pb.Request(pack=[b"\xff"]),
        pb.Request(pack=[pb.Request(operations=[{"find_files": {}}] * 1000).SerializeToString()] * 100),
    ],
    ids=["data", "operations", "nested", "too many", "no Request", "too many operations"],
)
def test_a_malformed_pack_ends_the_stream(agent, pack):
    assert agent.info().limits["max_packed"] == 256
    with raw_session(agent) as session:
        session.requests.put(pack.SerializeToString())
        with pytest.raises(grpc.RpcError) as caught:
            session.receive(1)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
