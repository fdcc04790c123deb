"""A framework's wheel goes to a board once, and only when `bench` is asked to measure it."""

import pytest

import boardrun
from support import tflite_models
from support.relay import Relay
from support.ssh_servers import openssh_server

pytestmark = pytest.mark.long


def test_it_is_sent_once_survives_a_cut_and_is_removed_with_the_agent(tmp_path):
    def bench(address, *variants):
        return boardrun.bench(model, address, dict.fromkeys(variants), runs=1)

    def installed():
        return [path.name for path in server.home.glob(".boardrun/agent-*/*") if path.name in packages]

    packages = ("ai_edge_litert", "onnxruntime")
    model = tmp_path / "net.tflite"
    model.write_bytes(tflite_models.classifier())
    with openssh_server(tmp_path) as server:
        assert bench(server.address).passed and not installed()

        with Relay(server.port, cut_after=2_000_000) as relay:
            assert "installing LiteRT" in bench(server.address_via(relay.port), "framework").cases[1].message
        assert not installed()

        assert bench(server.address, "framework").passed and installed() == ["ai_edge_litert"]
        with Relay(server.port) as relay:
            assert bench(server.address_via(relay.port), "framework").passed
            assert relay.sent < 200_000

        boardrun.deploy(server.address, remove=True)
        assert not (server.home / ".boardrun").exists()
