"""Which engine a board gets, and why."""

import os
import shlex
import sys
from pathlib import Path

import pytest

import boardrun
from boardrun.links.deployment.board import ProbedBoard, Python
from boardrun.links.deployment.engine_choice import choose_engine
from support.agents import WHEEL_TOOLS
from support.modules import FOUR, SQUARE
from support.ssh_servers import openssh_server

GRPC = {"grpc", "google.protobuf"}
TOOLS = {"tools": "/opt/iree"}


def board(machine, libraries=(), version=(3, 13)):
    return ProbedBoard(machine, Python("python3", version, 64, (2, 41)), libraries=frozenset(libraries))


@pytest.mark.parametrize(
    ("facts", "options", "engine", "reason"),
    [
        (board("aarch64"), TOOLS, "native", "publishes a runtime"),
        (board("aarch64"), {"engine": "tools"}, "tools", "asks for it"),
        (board("aarch64"), {"engine": "offload"}, "offload", "asks for it"),
        (board("riscv64", {*GRPC, "iree.runtime"}), TOOLS, "native", "imports iree.runtime"),
        (board("riscv64", {*GRPC, "iree.runtime"}), {"engine": "offload"}, "offload", "asks for it"),
        (board("riscv64", GRPC), TOOLS, "tools", "cannot import iree.runtime"),
        (board("riscv64", GRPC), {}, "offload", "no tools=DIR"),
        (board("riscv64", {"grpc", "iree.runtime"}), TOOLS, "offload", "apt install python3-protobuf"),
        (board("riscv64", version=(3, 9)), TOOLS, "offload", "has Python 3.9"),
        (ProbedBoard("riscv64", None), TOOLS, "offload", "no python3"),
        (board("armv7l", GRPC), TOOLS, "offload", "32-bit ARM"),
    ],
)
def test_the_best_engine(facts, options, engine, reason):
    chosen, why = choose_engine(facts, options)
    assert chosen == engine
    assert reason in why


@pytest.mark.parametrize(
    ("facts", "engine", "message"),
    [
        (board("riscv64", GRPC), "native", "cannot import iree.runtime"),
        (board("riscv64"), "tools", "apt install python3-grpcio python3-protobuf"),
        (board("x86_64"), "offload", "the board is x86_64"),
        (board("aarch64"), "", "expected one of native, tools, offload"),
    ],
)
def test_an_engine_that_cannot_run(facts, engine, message):
    with pytest.raises(boardrun.InputError, match=message):
        choose_engine(facts, {"engine": engine})


@pytest.mark.slow
def test_the_owners_own_libraries(tmp_path):
    """This machine passes for riscv64, and the tests' environment is its owner's Python."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uname").write_text("#!/bin/sh\necho riscv64\n")
    (tmp_path / "bin/uname").chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent)])
    with openssh_server(tmp_path, login_script=f"export PATH={shlex.quote(path)}:$PATH") as server:
        for options, engine in (("", "native"), (f"&engine=tools&tools={WHEEL_TOOLS}", "tools")):
            with boardrun.connect(server.address + options) as device:
                assert device.info.engine == engine
                assert device.load(SQUARE).run(FOUR).outputs[0].tolist() == [1, 4, 9, 16]
        [bundle] = server.home.glob(".boardrun/agent-*")
        assert {entry.name for entry in bundle.glob("*/")} - {"__pycache__"} == {"boardrun_agent", "boardrun_proto"}
        with pytest.raises(boardrun.InputError, match="the engine is offload"):
            boardrun.deploy(f"{server.address}&engine=offload", service=True, listen="127.0.0.1:50905")
