import datetime
import ipaddress
import subprocess

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1 import health_pb2, health_pb2_grpc

import boardrun
from support.agents import AGENT_COMMAND, running_agent
from support.modules import FOUR, SQUARE


def write_certificate(folder, name):
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    (folder / f"{name}.pem").write_bytes(
        builder.add_extension(loopback, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def test_only_the_health_check_needs_no_token(agent):
    for call in (boardrun.connect, boardrun.info):
        with pytest.raises(boardrun.ConnectError, match="refused the token") as error:
            call(agent.address, token="not-the-token")
        assert "not-the-token" not in str(error.value)
        with pytest.raises(boardrun.ConnectError, match="BOARDRUN_TOKEN"):
            call(agent.address)
    with grpc.insecure_channel(agent.target) as channel:
        with pytest.raises(grpc.RpcError) as error:
            channel.unary_unary("/boardrun.v1.Agent/Info")(b"")
        assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED
        check = health_pb2_grpc.HealthStub(channel).Check
        assert check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError) as error:
            check(health_pb2.HealthCheckRequest(service="other"))
        assert error.value.code() == grpc.StatusCode.NOT_FOUND


def test_the_token_is_private(agent, monkeypatch):
    monkeypatch.setenv("BOARDRUN_TOKEN", f"{agent.token}\r\n")
    with boardrun.connect(agent.address) as device:
        assert agent.token not in repr(device.info) + agent.log
    assert (agent.folder / "token").stat().st_mode & 0o777 == 0o600
    with pytest.raises(boardrun.InputError, match="does not belong") as error:
        boardrun.connect(f"{agent.address}?token={agent.token}")
    assert agent.token not in str(error.value)


@pytest.mark.parametrize("mode", [0o644, 0o640, 0o602], ids=oct)
def test_a_token_file_that_others_can_use_is_refused_until_its_remedy_is_run(agent, tmp_path, mode):
    file = tmp_path / "my token"
    file.write_text(agent.token)
    file.chmod(mode)
    address = f"{agent.address}?token_file={file}"
    with pytest.raises(boardrun.InputError, match="other users can read or change") as error:
        boardrun.info(address)
    assert agent.token not in str(error.value)
    subprocess.run(str(error.value).split("`")[1], shell=True, check=True)
    assert boardrun.info(address).engine == "native"


@pytest.mark.slow
def test_tls(tmp_path):
    for name in ("agent", "stranger"):
        write_certificate(tmp_path, name)
    with running_agent(
        tmp_path, f"--tls-cert={tmp_path / 'agent.pem'}", f"--tls-key={tmp_path / 'agent.key'}"
    ) as agent:
        address = f"grpcs://{agent.target}?token_file={tmp_path / 'token'}"
        with boardrun.connect(address, ca=tmp_path / "agent.pem") as device:
            assert device.load(SQUARE).run(FOUR).outputs[0].tolist() == [1, 4, 9, 16]
        with pytest.raises(boardrun.ConnectError, match="certificate"):
            boardrun.connect(address, ca=tmp_path / "stranger.pem")
        with pytest.raises(boardrun.ConnectError, match="grpcs://"):
            agent.connect()


@pytest.mark.parametrize(
    ("arguments", "token", "message"),
    [
        (["--listen=0.0.0.0:0"], "t", "without TLS"),
        (["--listen=[::]:0"], "t", "without TLS"),
        (["--listen=5000"], "t", "expected HOST:PORT"),
        (["--tls-key=k"], "t", "go together"),
        (["--listen=127.0.0.1:0"], "\n", "must be one line"),
        (["--listen=127.0.0.1:0"], "t", "chmod 600"),
    ],
)
def test_unsafe_starts_are_refused(tmp_path, arguments, token, message):
    (tmp_path / "token").write_text(token)
    (tmp_path / "token").chmod(0o644 if message == "chmod 600" else 0o600)
    command = [AGENT_COMMAND, f"--token-file={tmp_path / 'token'}", f"--store={tmp_path}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
