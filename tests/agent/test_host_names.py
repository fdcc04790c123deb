"""Names that only the system's resolver knows, as it knows those of mDNS."""

import socket

import pytest

import boardrun
from boardrun.links.address import is_loopback
from boardrun.links.deployment.service import SystemdService, make_certificate
from boardrun.links.resolving import grpc_target
from support.agents import running_agent

IPV4 = (socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", 0))
# Nothing listens there. It has an interface's number, as the link-local addresses of mDNS do.
IPV6 = (socket.AF_INET6, socket.SOCK_STREAM, 0, "", ("::1%lo", 0, 0, socket.if_nametoindex("lo")))


@pytest.fixture
def names(monkeypatch):
    known = {"rpi5.local": [IPV4], "both.local": [IPV6, IPV4]}

    def resolve(host, *_, **__):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return known[host]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return known


@pytest.mark.parametrize("name", ["rpi5.local", "both.local"])
def test_a_name_of_the_systems_resolver(agent, names, name):
    names["localhost"] = names[name]
    assert boardrun.info(f"grpc://localhost:{agent.port}", token=agent.token).engine == "native"


@pytest.mark.parametrize("name", ["rpi5.local", "localhost.lab", "127.0.0.1.lab"])
def test_a_token_goes_in_the_clear_to_no_other_name(agent, names, name):
    names[name] = [IPV4]  # so it would work, but whoever answers for the name could change that
    for call in (boardrun.connect, boardrun.info):
        with pytest.raises(boardrun.InputError, match=r"in the clear.*use grpcs:// or ssh://"):
            call(f"grpc://{name}:{agent.port}", token=agent.token)


def test_only_loopback_counts_as_this_host(names):
    assert all(map(is_loopback, ["localhost", "LOCALHOST", "127.0.0.1", "127.8.0.1", "::1"]))
    assert not any(map(is_loopback, ["192.0.2.1", "0.0.0.0", "2001:db8::1", "::", "127.example"]))
    names["localhost"] = [IPV4, (*IPV4[:4], ("192.0.2.1", 0))]
    with pytest.raises(boardrun.ConnectError, match="leads away from this host"):
        grpc_target("localhost", 1, only_loopback=True)  # which only makes a string


def test_an_unknown_name(names):
    with pytest.raises(boardrun.ConnectError, match=r"cannot reach grpcs://rpi6.local:1: the name rpi6.local is"):
        boardrun.info("grpcs://rpi6.local:1", token="t")


def test_a_services_certificate_is_checked_against_the_name(names, tmp_path):
    for file, text in zip(("certificate", "key"), make_certificate("rpi5.local"), strict=True):
        (tmp_path / file).write_text(text)
    with running_agent(tmp_path, f"--tls-cert={tmp_path / 'certificate'}", f"--tls-key={tmp_path / 'key'}") as agent:
        service = SystemdService(f"grpcs://rpi5.local:{agent.port}", tmp_path / "token", tmp_path / "certificate")
        assert boardrun.info(service.full_address).engine == "native"
        with pytest.raises(boardrun.ConnectError, match="issued for this host"):
            boardrun.info(service.full_address.replace("rpi5.local", "both.local"))
