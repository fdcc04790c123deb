import numpy as np
import pytest
from numpy.testing import assert_array_equal

import boardrun
from support.modules import BASICS, FOUR, SQUARE
from support.relay import Relay


@pytest.fixture
def session(agent):
    with boardrun.ExecutionSession(agent.address, token=agent.token) as session:
        yield session


def test_inputs_are_copied_and_stay_set(session):
    session.load_model(BASICS, function="accumulate")
    a = np.arange(16, dtype=np.float32).reshape(4, 4)
    given = a.copy()
    for index in range(3):
        session.set_input(index, given)
    given[:] = 0
    for _ in range(3):
        assert session.run()[1] == session.result.usecs
        assert_array_equal(session.get_output(0), a @ a + a)
        session.get_output(0)[:] = 0
    session.set_input(2, given)
    session.run()
    assert_array_equal(session.get_output(0), a @ a)
    assert session.get_num_outputs() == 1


def test_a_large_input_that_is_set_once_travels_once(agent):
    large = np.arange(1 << 16, dtype=np.float32)
    with (
        Relay(agent.port) as relay,
        boardrun.ExecutionSession(f"grpc://127.0.0.1:{relay.port}", token=agent.token) as session,
    ):

        def arrays_sent(**factors):
            before = relay.sent
            for name, factor in factors.items():
                session.set_input(name, large * factor)
            present.update(factors)
            session.run()
            assert_array_equal(session.get_output(0), (large * present["a"]) * (large * present["b"]))
            return (relay.sent - before) // large.nbytes

        present = {}
        session.load_model(BASICS, function="mul")
        assert [arrays_sent(a=1, b=2), arrays_sent(a=3), arrays_sent(a=4), arrays_sent()] == [2, 1, 1, 0]
        # Inputs that all change travel with the call, so the device does not keep them.
        assert [arrays_sent(a=5, b=6), arrays_sent(b=7), arrays_sent(b=8)] == [2, 2, 1]


def test_an_input_is_set_again_in_another_layout_and_size(session):
    session.load_model(BASICS, function="mul")
    for value in (FOUR, FOUR[::-1], FOUR.astype(">f4"), FOUR[:2], np.arange(5000, dtype=np.float32)[::2], FOUR):
        session.set_input(0, value)
        session.set_input(1, value + 1)
        session.run()
        assert_array_equal(session.get_output(0), value * (value + 1))


def test_device_memory_is_read_at_each_run(session):
    session.load_model(SQUARE)
    memory = session.alloc_mem(4096, align=64)
    assert memory.read() == bytes(4096)
    session.set_input(0, memory, shape=(4,), dtype="float32")
    for values in (FOUR, FOUR + 1):
        memory.write(values)
        session.run()
        assert_array_equal(session.get_output(0), values * values)
    memory.write(b"abc", offset=4093)
    assert memory.read(offset=4094) == b"bc"
    session.free_mem(memory)
    with pytest.raises(boardrun.InputError, match=r"input 0 .* was freed"):
        session.run()


def test_set_inputs_survive_a_crash(session):
    session.load_model(BASICS, function="gather")
    session.set_input(0, FOUR)
    session.set_input(1, np.array([0], np.int32))
    session.run()
    session.set_input(1, np.array([2**29], np.int32))
    with pytest.raises(boardrun.CrashError):
        session.run()
    with pytest.raises(boardrun.InputError, match="no outputs"):
        session.get_output(0)
    session.set_input(1, np.array([0], np.int32))
    session.run()
    assert session.get_output(0) == FOUR[0]


def test_mistakes(session):
    with pytest.raises(boardrun.ModelError, match="load_model first"):
        session.run()
    session.load_model(SQUARE)
    memory = session.alloc_mem(8)
    for mistake, message in [
        (session.run, r'input 0 \("input0"\) of main is not set'),
        (lambda: session.set_input(1, FOUR), "no single input 1"),
        (lambda: session.set_input(0, FOUR[:3]), r"expected float32\[4\], got float32\[3\]"),
        (lambda: session.set_input(0, memory), "needs shape= and dtype="),
        (lambda: session.set_input(0, memory, shape=[4], dtype=np.float32), "needs 16 bytes, but the memory has 8"),
        (lambda: memory.write(FOUR), "within 8 bytes, got 16"),
        (lambda: session.alloc_mem(8, align=48), "power of two"),
        (lambda: session.alloc_mem(-1), "a size from 0"),
        (lambda: session.alloc_mem(1 << 50), "the device's memory"),
    ]:
        with pytest.raises(boardrun.InputError, match=message):
            mistake()
    session.unload_model()
    with pytest.raises(boardrun.ModelError, match="load_model first"):
        session.get_num_outputs()


def test_pcycles_is_never_an_estimate(session):
    session.load_model(SQUARE)
    session.set_input("input0", FOUR)
    pcycles, _ = session.run()
    is_counted = session.result.cycle_source in ("pmu", "emulated")
    assert pcycles == (session.result.cycles if is_counted else None)
