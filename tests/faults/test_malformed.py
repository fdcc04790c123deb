"""Malformed and oversized messages are refused in bounded memory, and the agent serves on."""

import hashlib
import re
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from hypothesis import strategies as st

from boardrun_proto import messages as pb
from support.agents import running_agent
from support.damage import EDITS, QUICK_AND_LONG, damaged, for_all
from support.modules import FOUR, SQUARE, compiled
from support.raw import raw_session

MOST_GROWTH = 100 << 20
ROOM = (4 << 20) - 1000  # in one message
TENSOR = {"tensor": {"dtype": "float32", "shape": [4]}}
CALL = {"model": 1, "inputs": [TENSOR]}
RUN, GET_OUTPUT = pb.Operation(run=CALL), pb.Operation(get_output={"model": 1})


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with running_agent(tmp_path_factory.mktemp("malformed")) as running:
        yield running


@pytest.fixture(scope="module")
def module(agent):
    return compiled(SQUARE, agent.info())


def peak_bytes(pid):
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) << 10


def assert_serves(session):
    assert session.batch(RUN, GET_OUTPUT, data=FOUR.tobytes())[1] == (FOUR * FOUR).tobytes()


@contextmanager
def watched_session(agent, module):
    Path(f"/proc/{agent.process.pid}/clear_refs").write_text("5")  # resets the peak
    before, logged = peak_bytes(agent.process.pid), len(agent.log)
    with raw_session(agent) as session:
        session.load(module)
        yield session
    assert peak_bytes(agent.process.pid) - before < MOST_GROWTH
    with raw_session(agent) as session:
        session.load(module)
        assert_serves(session)
    assert "Traceback" not in agent.log[logged:]


def wrapped(content, *numbers):
    """`content` as the field of a field ..., outermost first."""
    for number in reversed(numbers):
        content = bytes([number << 3 | 2]) + pb.Request(data=content).SerializeToString()[1:]
    return content


def described(module, signature):
    file = pb.File(sha256=hashlib.sha256(module).hexdigest(), size=len(module))
    entry = wrapped(b"square", 1) + wrapped(signature, 2)
    return wrapped(pb.LoadModel(model=2, module=file).SerializeToString() + wrapped(entry, 4), 1, 4)


EMPTY_FIELDS = b"\x0a\x00" * (ROOM // 2)
FLOODS = {
    "operations": lambda _: EMPTY_FIELDS,
    "data fields": lambda _: b"\x12\x01x" * (ROOM // 3),
    "inputs": lambda _: wrapped(b"\x08\x01" + b"\x1a\x00" * (ROOM // 2), 1, 8),
    "dimensions": lambda _: wrapped(b"\x08\x01" + wrapped(wrapped(b"int8", 1) + wrapped(bytes(ROOM), 2), 3, 1), 1, 8),
    "files": lambda _: wrapped(EMPTY_FIELDS, 1, 2),
    "arguments": lambda module: described(module, EMPTY_FIELDS),
    "fewer arguments": lambda module: described(module, EMPTY_FIELDS[:250_000]),
    "over the limit": lambda _: wrapped(bytes(4 << 20), 2),
    "far over the limit": lambda _: wrapped(bytes(120 << 20), 2),
    "a field of a newer Request": lambda _: (
        pb.Request(operations=[RUN], data=bytes(16)).SerializeToString() + b"\x78\1"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("flood", FLOODS)
def test_an_enormous_or_unknown_request(agent, module, flood):
    with watched_session(agent, module) as session:
        session.requests.put(FLOODS[flood](module))
        try:
            assert session.receive(1)[0][0].HasField("error")
        except grpc.RpcError as error:
            assert error.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)


MOST = 2**64 - 1
SECONDS = [float("nan"), float("inf"), -1, 0]
ABSURD = [
    *({"run": CALL | {"timeout_seconds": seconds}} for seconds in SECONDS),
    *({"profile": {"call": CALL | {"timeout_seconds": seconds}}} for seconds in SECONDS),
    *({"benchmark": {"call": CALL, "max_seconds": seconds}} for seconds in SECONDS),
    {"benchmark": {"call": CALL, "cooldown_seconds": float("nan")}},
    {"benchmark": {"call": CALL, "runs": 2**32 - 1}},
    {"benchmark": {"call": CALL, "cpus": [2**32 - 1]}},
    {"benchmark": {"call": CALL, "events": ["\0"]}},
    {"benchmark": {}},
    {"run": CALL | {"function": "\0" * 100_000}},
    {"run": {"model": 1, "inputs": [{"tensor": {"dtype": "float32", "shape": [0, MOST]}}]}},
    {"run": {"model": 1, "inputs": [TENSOR | {"memory": MOST}]}},
    {"set_input": {"model": 1, "index": 2**32 - 1, "input": TENSOR}},
    {"alloc_mem": {"memory": 2, "size": MOST}},
    {"alloc_mem": {"memory": 2, "align": 2**31}},
    {"read_mem": {"memory": 1, "offset": MOST, "size": 2}},
    {"write_mem": {"memory": 1, "offset": 1, "size": MOST}},
    {"put_file": {"file": {"sha256": "0" * 64, "size": MOST}}},
    {"find_files": {"files": [{"sha256": "\0" * 64}]}},
    {"load_model": {"model": 2, "module": {"sha256": "."}}},
    {"load_model": {"model": 2, "threads": 2**32 - 1}},
    {"open": {}},
]


@pytest.mark.slow
def test_absurd_values_fail_only_their_batch(agent, module):
    with watched_session(agent, module) as session:
        session.batch(pb.Operation(alloc_mem={"memory": 1, "size": 16}))
        for operation in ABSURD:
            (result,), _ = session.batch(operation, data=bytes(16))
            assert result.error.code in (pb.Error.BAD_INPUT, pb.Error.BAD_MODEL), (operation, result)
            assert_serves(session)


@QUICK_AND_LONG
def test_damaged_requests(agent, module, effort):
    operations = [
        {"alloc_mem": {"memory": 2, "size": 16}},
        {"set_input": {"model": 1, "input": TENSOR | {"memory": 2}}},
        {"run": CALL | {"timeout_seconds": 100}},
        {"keep_output": {"model": 1, "memory": 3}},
        {"read_mem": {"memory": 3, "offset": 4, "size": 4}},
    ]
    frame = pb.Request(operations=operations, data=bytes(16)).SerializeToString()

    @for_all(60 * effort, EDITS, st.booleans())
    def _(edits, is_opened):
        content = damaged(frame, edits)
        with raw_session(agent, is_opened) as session:
            if is_opened:
                session.load(module)
            session.requests.put(content)
            session.requests.put(None)
            try:
                answers = list(session.responses)
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
            else:
                assert bool(answers) == bool(pb.Request.FromString(content).operations)

    with watched_session(agent, module):
        assert "Traceback" not in agent.log
