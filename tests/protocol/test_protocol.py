import os
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardrun_proto import frames
from boardrun_proto import messages as pb
from support import REPOSITORY
from support.modules import FOUR, SQUARE, compiled
from support.raw import raw_session


def run_square(dtype="float32", shape=(4,)):
    return pb.Operation(run={"model": 1, "inputs": [{"tensor": {"dtype": dtype, "shape": shape}}]})


GET_OUTPUT = pb.Operation(get_output={"model": 1})


@pytest.fixture
def session(agent):
    with raw_session(agent) as session:
        assert session.load(compiled(SQUARE, agent.info())).HasField("loaded_model")
        yield session


def test_a_generated_client(agent, tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{REPOSITORY / 'proto/boardrun_proto'}"]
    subprocess.run([*protoc, "--python_out=.", "--grpc_python_out=.", "boardrun.proto"], cwd=tmp_path, check=True)
    (tmp_path / "square.vmfb").write_bytes(compiled(SQUARE, agent.info()))
    client = [sys.executable, Path(__file__).with_name("generated_client.py"), agent.target, tmp_path / "square.vmfb"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TOKEN": agent.token}
    assert subprocess.check_output(client, env=environment, text=True) == "1.0 4.0 9.0 16.0\n"


def test_a_newer_client_is_told_what_the_agent_lacks(session):
    unknown_field = b"\x9a\x06\x00"  # number 99, empty
    newer_run = pb.Operation(run=pb.Run.FromString(unknown_field))
    for operation, message in [
        (pb.Operation.FromString(unknown_field), "operation number 99"),
        (newer_run, "option of Run"),
    ]:
        (result,), _ = session.batch(operation, GET_OUTPUT)
        assert result.error.code == pb.Error.UNIMPLEMENTED
        assert message in result.error.message


def test_the_agent_checks_for_itself(session):
    for operation, data, message in [
        (run_square("int32"), bytes(16), "expected float32[4], got int32[4]"),
        (run_square("float128"), b"", "unsupported dtype"),
        (run_square(shape=[2**40, 2**40]), b"", "enormous"),
        (GET_OUTPUT, b"", "no outputs"),
        (pb.Operation(run={"model": 2}), b"", "never loaded"),
        (pb.Operation(alloc_mem={"memory": 1, "size": 2**50}), b"", "of memory free"),
        (pb.Operation(alloc_mem={"memory": 0}), b"", "other than 0"),
        (pb.Operation(put_file={"file": {"sha256": "0" * 64, "size": 2**50}}), b"", "leaves room for"),
    ]:
        (result,), _ = session.batch(operation, data=data)
        assert message in result.error.message
    assert session.load(b"not a module", number=2).error.code == pb.Error.UNFIT_MODULE
    assert session.batch(run_square(), GET_OUTPUT, data=FOUR.tobytes())[1] == (FOUR * FOUR).tobytes()


def test_short_data_fails_only_its_own_batch(session):
    session.send(run_square(), data=bytes(15))
    session.send(run_square(), GET_OUTPUT, run_square(), GET_OUTPUT, data=FOUR.tobytes() + (-2 * FOUR).tobytes())
    assert session.receive(1)[0][0].error.message == "expected 16 bytes of data, got 15"
    assert session.receive(4)[1] == (FOUR * FOUR).tobytes() + (4 * FOUR * FOUR).tobytes()


@pytest.mark.parametrize(
    ("opened", "frame"),
    [(True, b"\xff\xff"), (True, b"\x12\x01x"), (False, pb.Request(operations=[GET_OUTPUT]).SerializeToString())],
    ids=["garbage", "stray data", "no open"],
)
def test_a_breach_of_the_framing_ends_the_stream(agent, opened, frame):
    with raw_session(agent, opened) as session, pytest.raises(grpc.RpcError) as error:
        session.requests.put(frame)
        session.receive(1)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@given(st.lists(st.sampled_from([0, 1, 127, 128, 20000, frames.FRAME_BYTES - 1, frames.FRAME_BYTES]), max_size=4))
def test_frames_are_ordinary_protobuf(sizes):
    payloads = [bytes([index + 1]) * size for index, size in enumerate(sizes)]
    encoded = list(frames.encode(pb.Request(operations=[GET_OUTPUT]).SerializeToString(), payloads))
    parsed = [pb.Request.FromString(frame) for frame in encoded]
    assert [list(request.operations) for request in parsed] == [[GET_OUTPUT]] + [[]] * (len(parsed) - 1)
    assert b"".join(request.data for request in parsed) == b"".join(payloads)
    assert all(len(request.data) <= frames.FRAME_BYTES for request in parsed)


@given(st.lists(st.one_of(st.binary(max_size=300), st.integers(0, 9)), max_size=5))
def test_fields_in_any_order_decode_as_protobuf_does(fields):
    parts = [
        pb.Request(data=f) if isinstance(f, bytes) else pb.Request(operations=[{"run": {"model": f}}]) for f in fields
    ]
    frame = b"".join(part.SerializeToString() for part in parts)
    (request, data), expected = frames.decode(pb.Request, frame), pb.Request.FromString(frame)
    assert (list(request.operations), data) == (list(expected.operations), expected.data)
