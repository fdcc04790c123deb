"""Awkward sizes, a client that stops reading, threads, and pipelines that end early."""

import gc
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import boardrun
from boardrun_proto import frames
from boardrun_proto import messages as pb
from boardrun_proto.frames import FRAME_BYTES
from support import wait_until
from support.modules import FOUR, spin
from support.raw import raw_session

NOISE = np.random.default_rng(0).integers(-128, 128, 5 * FRAME_BYTES, np.int8)


def assert_swaps(basics, a, b):
    second, first = basics.run(a, b, function="swap").outputs
    assert np.array_equal(first, a) and np.array_equal(second, b)


@pytest.mark.slow
def test_two_tensors_that_end_around_the_ends_of_frames(device, basics):
    sizes = [0, 1, *(frames * FRAME_BYTES + extra for frames in (1, 4) for extra in (-1, 0, 1))]
    for first, second in itertools.product(sizes, repeat=2):
        assert_swaps(basics, NOISE[:first], NOISE[7 : 7 + second])
    for size in sizes:
        with device.put(NOISE[:size]) as tensor:
            assert np.array_equal(tensor.numpy(), NOISE[:size])


@pytest.mark.long
@pytest.mark.skipif(psutil.virtual_memory().available < 12 << 30, reason="needs 12 GiB of memory")
def test_a_tensor_over_2_gib(basics):
    large = np.resize(NOISE[:1_000_003], 2**31 + 1)  # a prime period, so that no frame is like another
    returned = basics.run(large, NOISE[:3], function="swap").outputs[1]
    assert returned.shape == large.shape
    assert all(map(np.array_equal, np.array_split(returned, 200), np.array_split(large, 200)))


@pytest.mark.slow
@pytest.mark.parametrize("resumes", [True, False])
def test_a_client_that_stops_reading(agent, resumes):
    process, reads, content = psutil.Process(agent.process.pid), 300, NOISE[:FRAME_BYTES].tobytes()
    with raw_session(agent) as session:
        whole = {"memory": 1, "size": len(content)}
        session.batch(pb.Operation(alloc_mem=whole), pb.Operation(write_mem=whole), data=content)
        before = process.memory_info().rss
        for _ in range(reads):
            session.send(pb.Operation(read_mem=whole))
        time.sleep(1)  # enough for an agent without flow control to queue every answer
        assert process.memory_info().rss - before < 64 << 20
        assert agent.info().holder
        for _ in range(reads * resumes):
            assert session.receive(1)[1] == content
    agent.connect(wait=20).close()


@pytest.mark.slow
def test_threads_share_a_model_whatever_they_do(device, basics):
    def work(seed):
        random, ticks = np.random.default_rng(seed), []
        for _ in range(8):
            a, b = (NOISE[seed : seed + size] for size in random.choice([0, 5, FRAME_BYTES + 1], 2))
            assert_swaps(basics, a, b)
            kept = basics.run(device.put(a), b, function="swap", keep_outputs=True).outputs  # left to the collector
            assert np.array_equal(kept[1].numpy(), a)
            products = basics.run_many([(FOUR * seed, FOUR * step) for step in range(3)], function="mul")
            assert_array_equal([each.outputs[0] for each in products], np.outer(range(3), FOUR * FOUR * seed))
            with pytest.raises(boardrun.InputError):  # refused by the agent, with data still to come
                basics.run(NOISE, NOISE[:0], function="swap", timeout=0)
            ticks.append(int(basics.run(function="tick").outputs[0]))
        return ticks

    with ThreadPoolExecutor(4) as threads:
        assert sorted(itertools.chain(*threads.map(work, range(1, 5)))) == list(range(1, 33))


def test_closing_a_device_wakes_every_thread_that_waits(agent, device, basics):
    start = threading.Barrier(5)

    def work():
        start.wait()
        spin(basics)

    with ThreadPoolExecutor(4) as threads:
        calls = [threads.submit(work) for _ in range(4)]
        start.wait()
        wait_until(lambda: any(worker.status() == psutil.STATUS_RUNNING for worker in agent.workers()))
        device.close()
        assert [type(call.exception(20)) for call in calls] == [boardrun.ConnectError] * 4
    agent.connect(wait=20).close()


@pytest.mark.parametrize(
    ("function", "good", "bad", "timeout", "kind"),
    [
        ("gather", (FOUR, np.int32([0])), (FOUR, np.int32([2**29 + 12345])), None, boardrun.CrashError),
        pytest.param("spin", (np.int32([0]),), (np.int32([2**30]),), 1, boardrun.DeadlineError, marks=pytest.mark.slow),
    ],
)
def test_run_many_that_fails_on_the_device(basics, function, good, bad, timeout, kind):
    results = basics.run_many([good] * 40 + [bad] + [good] * 40, function=function, timeout=timeout)
    assert [each.outputs[0] for each in itertools.islice(results, 40)] == [1 if function == "gather" else 0.5] * 40
    with pytest.raises(kind):
        next(results)
    assert list(results) == []
    assert_swaps(basics, NOISE[:3], NOISE[:5])


def test_a_device_that_is_collected_as_an_answer_arrives_is_given_back(agent, monkeypatch):
    def collecting(*arguments):
        assert is_dropped.wait(60)
        gc.collect()
        return decode(*arguments)

    def new_threads():
        return {each.name for each in threading.enumerate() if each not in earlier}

    earlier = set(threading.enumerate())  # other tests' devices may still be open
    is_dropped = threading.Event()
    decode = frames.decode
    cycle = [agent.connect()]
    cycle.append(cycle)
    monkeypatch.setattr(frames, "decode", collecting)
    cycle[0]._session.stream.submit([pb.Operation(find_files={})])
    del cycle
    is_dropped.set()
    agent.connect(wait=20).close()
    wait_until(lambda: not new_threads() & {"boardrun-reader", "boardrun-closer"})


def test_run_many_whose_source_fails(basics):
    def inputs():
        yield from [(FOUR, FOUR)] * 50
        raise OSError("the camera is gone")

    results = []
    with pytest.raises(OSError, match="camera"):
        results.extend(basics.run_many(inputs(), function="mul"))
    assert len(results) == 50


@pytest.mark.slow
def test_abandoned_pipelines_leave_no_tensor_on_the_device(agent, basics):
    process, large = psutil.Process(agent.process.pid), NOISE[: 2 * FRAME_BYTES]

    def memory_after(pipelines):
        for _ in range(pipelines):
            results = basics.run_many(itertools.repeat((large, large)), function="swap", keep_outputs=True)
            assert np.array_equal(next(results).outputs[0].numpy(), large)
            next(results)
            del results
        assert_swaps(basics, NOISE[:3], NOISE[:5])
        return process.memory_info().rss

    before = memory_after(2)
    assert memory_after(8) - before < 64 << 20  # each had 32 MiB in flight
