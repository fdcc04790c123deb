"""`run_many` reads its inputs on a thread of its own, and shares messages between calls."""

import contextvars
import itertools
import queue
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from boardrun.transport.channel import Channel
from support import wait_until
from support.modules import BASICS, FOUR

SPREAD = """func.func @main(%x: tensor<f32>) -> tensor<524288xf32> {
  %empty = tensor.empty() : tensor<524288xf32>
  %all = linalg.broadcast ins(%x : tensor<f32>) outs(%empty : tensor<524288xf32>) dimensions = [0]
  return %all : tensor<524288xf32>
}"""


def feeders():
    return [thread for thread in threading.enumerate() if thread.name == "boardrun-inputs"]


def test_calls_share_messages(agent, monkeypatch):
    def counting(channel, requests, on_response):
        return open_session(channel, (messages.append(frame) or frame for frame in requests), on_response)

    messages = []
    open_session = Channel.open_session
    monkeypatch.setattr(Channel, "open_session", counting)
    with agent.connect() as device:
        results = device.load(BASICS).run_many([(FOUR * step, FOUR) for step in range(2000)], function="mul")
        assert_array_equal([result.outputs[0] for result in results], np.outer(range(2000), FOUR * FOUR))
    assert len(messages) < 500


def test_a_producer_that_waits_for_the_last_result(basics):
    def inputs():
        for _ in range(5):
            yield answers.get(timeout=60), FOUR

    answers = queue.SimpleQueue()
    answers.put(FOUR)
    for result in basics.run_many(inputs(), function="mul"):
        answers.put(result.outputs[0])
    assert_array_equal(answers.get(), FOUR**6)


def test_a_producer_that_stalls_holds_back_no_result_and_sends_nothing_after_the_end(basics):
    def inputs():
        yield from [()] * 40
        assert goes_on.wait(60)
        yield ()

    goes_on = threading.Event()
    results = basics.run_many(inputs(), function="tick")
    assert [result.outputs[0] for result in itertools.islice(results, 40)] == list(range(1, 41))
    results.close()
    goes_on.set()
    wait_until(lambda: not feeders())
    assert basics.run(function="tick").outputs[0] == 41


def test_ctrl_c_while_the_producer_stalls(basics):
    def inputs():
        yield ()
        assert has_result.wait(60)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert goes_on.wait(60)

    has_result = threading.Event()
    goes_on = threading.Event()
    with pytest.raises(KeyboardInterrupt):
        for _ in basics.run_many(inputs(), function="tick"):
            has_result.set()
    goes_on.set()
    assert basics.run(function="tick").outputs[0] == 2


def test_a_producer_sees_its_callers_context(basics):
    scale = contextvars.ContextVar("scale")
    scale.set(3)
    (result,) = basics.run_many(((FOUR * scale.get(), FOUR) for _ in range(1)), function="mul")
    assert_array_equal(result.outputs[0], 3 * FOUR * FOUR)


def test_however_quick_the_calls_it_reads_ahead_a_bounded_way(basics):
    read = itertools.count()
    results = basics.run_many(((FOUR, FOUR) for _ in read), function="mul")
    assert len(list(itertools.islice(results, 1000))) == 1000
    del results
    wait_until(lambda: not feeders())
    assert next(read) <= 1000 + 256


def test_large_outputs_of_small_inputs_are_right_and_bounded(device, tmp_path):
    def inputs():
        for step in range(60):
            read.append(step)
            yield float(step)

    read = []
    (tmp_path / "spread.mlir").write_text(SPREAD)
    for step, result in enumerate(device.load(tmp_path / "spread.mlir").run_many(inputs())):
        assert_array_equal(result.outputs[0], np.full(1 << 19, step, np.float32))
        assert len(read) - step <= 17  # of 2 MiB each


def test_device_tensors_in_and_out(device, basics):
    factor = device.put(FOUR)
    kept = basics.run_many([(FOUR * step, factor) for step in range(50)], function="mul", keep_outputs=True)
    results = basics.run_many([(result.outputs[0], factor) for result in kept], function="mul")
    assert_array_equal([result.outputs[0] for result in results], np.outer(range(50), FOUR**3))
