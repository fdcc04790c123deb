"""`run_many` reads a generator on a thread of its own, and shares messages between calls."""

import contextvars
import itertools
import queue
import signal
import sqlite3
import threading
from contextlib import closing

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


def test_ctrl_c_stops_a_call_that_the_producer_makes(agent):
    def inputs():
        yield model.run([2**30], function="spin").outputs * 2

    def interrupt():
        wait_until(lambda: sum(worker.cpu_times()[:2]) > spent + 0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with agent.connect() as device:
        model = device.load(BASICS)
        (worker,) = agent.workers()
        spent = sum(worker.cpu_times()[:2])
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            next(model.run_many(inputs(), function="mul"))
        wait_until(lambda: not feeders())
        assert_array_equal(model.run(FOUR, FOUR, function="mul").outputs[0], FOUR * FOUR)


@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_inputs_that_are_at_hand_need_no_thread(basics, kind):
    squares = []
    for result in basics.run_many(kind([np.float32(step) for step in range(300)]), function="square_rank0"):
        assert not feeders()
        squares.append(result.outputs[0])
    assert_array_equal(squares, np.arange(300) ** 2)


def test_a_cursor_of_the_callers_thread_is_refused_with_a_remedy(basics):
    with closing(sqlite3.connect(":memory:")) as database, pytest.raises(sqlite3.Error, match="Pass a list"):
        next(basics.run_many(database.execute("select 3.0"), function="square_rank0"))


def test_an_abandoned_generator_cleans_up_on_the_thread_that_it_ran_on(basics):
    def rows():
        with closing(sqlite3.connect(":memory:")) as database:
            try:
                while True:
                    yield from database.execute("select 3.0")
            finally:
                last_rows.extend(database.execute("select 4.0"))

    last_rows = []
    for result in basics.run_many(rows(), function="square_rank0"):
        assert result.outputs[0] == 9
        break
    wait_until(lambda: not feeders())
    assert last_rows == [(4.0,)]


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
