"""Peers without the token get only the health check, and cannot keep a user out of the test's own agent."""

import queue
import socket
from contextlib import ExitStack, suppress

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from boardrun_proto import frames
from support import require_program, wait_until
from support.agents import AGENT_COMMAND, running_agent
from support.modules import FOUR, SQUARE

DESCRIPTOR_LIMIT = 256
HEALTH_CHECK = "/grpc.health.v1.Health/Check"
PREFACE, SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


def call_without_message(number, path):
    """An HTTP/2 HEADERS frame that opens a connection's `number`th call, and leaves it open."""
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "agent", "te": "trailers"}
    fields["content-type"] = "application/grpc"
    block = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in fields.items()).encode()
    return len(block).to_bytes(3) + bytes([1, 4]) + (2 * number + 1).to_bytes(4) + block


def calls(path, count):
    return PREFACE + SETTINGS + b"".join(call_without_message(number, path) for number in range(count))


GREETINGS = {
    "idle": b"",
    "half a handshake": PREFACE[:10],
    "no call": PREFACE + SETTINGS,
    "silent health checks": calls(HEALTH_CHECK, 12),
    "silent sessions": calls(f"/{frames.SERVICE}/Session", 12),
}


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    command = (require_program("prlimit"), f"--nofile={DESCRIPTOR_LIMIT}", AGENT_COMMAND)
    with running_agent(tmp_path_factory.mktemp("agent"), command=command) as agent:
        yield agent


def crowd(agent, greeting, count):
    with ExitStack() as sockets:
        for _ in range(count):
            stranger = sockets.enter_context(socket.create_connection(("127.0.0.1", agent.port), 20))
            with suppress(ConnectionError):
                stranger.sendall(greeting)
        return sockets.pop_all()


def assert_healthy(agent):
    with grpc.insecure_channel(agent.target) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=20)
    assert answer.status == health_pb2.HealthCheckResponse.SERVING


def assert_serves(device):
    with device.load(SQUARE) as model:
        assert model.run(FOUR).outputs[0].tolist() == [1, 4, 9, 16]


@pytest.mark.parametrize("method", ["Info", "Cancel", "Session", "Unknown"])
def test_no_method_answers_without_the_token(agent, method):
    near_misses = ["", agent.token, f"Bearer {agent.token[:-1]}", f"Bearer {agent.token}x", "Bearer"]
    with grpc.insecure_channel(agent.target) as channel:
        call = channel.stream_stream(f"/{frames.SERVICE}/{method}")
        for metadata in [(), *([("authorization", offered)] for offered in near_misses)] * 6:
            with pytest.raises(grpc.RpcError) as error:
                next(call(iter([b""]), metadata=metadata, timeout=20))
            assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(
    ("path", "message", "compression", "code"),
    [
        (f"/grpc.health.v1.Health/../{frames.SERVICE}/Info", b"", None, "UNIMPLEMENTED"),
        ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", b"", None, "UNAUTHENTICATED"),
        (HEALTH_CHECK, b"\xff", None, "INVALID_ARGUMENT"),
        (HEALTH_CHECK, bytes(1000), grpc.Compression.Gzip, "UNIMPLEMENTED"),
    ],
    ids=["under health", "reflection", "malformed", "compressed"],
)
def test_what_is_not_a_plain_health_check_is_refused(agent, path, message, compression, code):
    with grpc.insecure_channel(agent.target) as channel, pytest.raises(grpc.RpcError) as error:
        channel.unary_unary(path)(message, timeout=20, compression=compression)
    assert error.value.code().name == code


def test_silent_health_checks_do_not_starve_another(agent):
    never = queue.SimpleQueue()
    with ExitStack() as channels:
        silent = []
        for _ in range(4):
            channel = channels.enter_context(
                grpc.insecure_channel(agent.target, [("grpc.use_local_subchannel_pool", 1)])
            )
            silent += [channel.stream_stream(HEALTH_CHECK)(iter(never.get, None)) for _ in range(10)]
        for _ in silent:
            channels.callback(never.put, None)
        wait_until(lambda: sum(call.done() for call in silent) >= 24)
        assert_healthy(agent)


def outlast(agent, greeting, count):
    process = psutil.Process(agent.process.pid)
    with agent.connect(wait=20) as device, crowd(agent, greeting, count):
        assert agent.info().holder  # its connection waits behind the whole crowd
        assert_healthy(agent)
        wait_until(lambda: process.num_fds() < min(count, 2 * DESCRIPTOR_LIMIT) * 2 // 3)
        assert_serves(device)  # older than any stranger, and not dropped
        device.close()
        with agent.connect(wait=20) as newcomer:
            assert_serves(newcomer)
    wait_until(lambda: process.num_fds() < 40)
    assert "Traceback" not in agent.log


@pytest.mark.slow
@pytest.mark.parametrize("kind", GREETINGS)
def test_a_crowd_beyond_the_descriptor_limit_keeps_no_user_out(cramped, kind):
    outlast(cramped, GREETINGS[kind], DESCRIPTOR_LIMIT + 20)


@pytest.mark.slow
def test_thousands_of_calls_on_one_connection_keep_no_user_out(cramped):
    with crowd(cramped, calls(HEALTH_CHECK, 5000), 2), cramped.connect(wait=20) as device:
        assert_serves(device)


@pytest.mark.long
@pytest.mark.parametrize("kind", GREETINGS)
def test_a_larger_crowd_keeps_no_user_out(tmp_path, kind):
    with running_agent(tmp_path) as agent:
        outlast(agent, GREETINGS[kind], 900)
