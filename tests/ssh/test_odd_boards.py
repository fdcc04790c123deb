"""This machine, behind a real SSH server, passes for Arm boards whose Python the agent cannot use."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from click.testing import CliRunner

import boardrun
from boardrun.cli import main
from boardrun.links.address import parse_address
from boardrun.links.deployment.board import probe
from boardrun.links.deployment.deploying import deploy_agent
from boardrun.links.deployment.engine_choice import choose_engine
from boardrun.links.shell_boards import open_shell
from support import require_program
from support.ssh_servers import openssh_server

PYTHON = os.path.realpath(sys.executable)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sshd")
    with openssh_server(folder, login_script=f"export PATH={shlex.quote(str(folder / 'bin'))}") as running:
        yield running


@pytest.fixture
def programs(server):
    """All that is on the board's PATH."""
    (folder := server.folder / "bin").mkdir()
    for applet in ("sh", "cat", "ls", "rm", "rmdir"):
        (folder / applet).symlink_to(require_program("busybox"))
    write_script(folder / "uname", "echo aarch64")
    yield folder
    shutil.rmtree(folder)


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def python_that(change):
    """A script that runs `python -I -S -c CODE ...` after a change to what that Python says of itself."""
    program = f"import os, sys; {change}; exec(sys.argv.pop(1))"
    return f'shift 3; exec {shlex.join([PYTHON, "-I", "-S", "-c", program])} "$@"'


def probed(server):
    with open_shell(parse_address(server.address)) as login:
        return probe(login, None)


@pytest.mark.parametrize(
    ("python", "monitor", "reason"),
    [
        (None, "aarch64", "no python3"),
        ("echo '{not ready}'; kill -SEGV $$", "aarch64", "no python3 that works"),
        (python_that("sys.version_info = 3, 8, 10"), "aarch64", "has Python 3.8"),
        (python_that("confstr = os.confstr; os.confstr = lambda _: confstr(-1)"), "aarch64", "such as musl"),
        (python_that("sys.maxsize = 2**31 - 1"), "armv7", "its programs are 32-bit"),
    ],
    ids=["none", "broken", "old", "Alpine", "32-bit Raspberry Pi OS"],
)
def test_offload_is_chosen_with_a_warning(server, programs, caplog, python, monitor, reason):
    if python:
        write_script(programs / "python3", python)
    with open_shell(parse_address(server.address)) as login:
        board = probe(login, None)
        agent, why = deploy_agent(login, board, {})
    assert (agent, board.offload_architecture) == (None, monitor)
    assert reason in why
    assert why in caplog.text
    with pytest.raises(boardrun.InputError, match=f"native cannot run on this board, because .*{reason}"):
        choose_engine(board, {"engine": "native"})


def test_a_python_without_json(server, programs, tmp_path):
    """A copy of Python finds its standard library beside itself."""
    whole = Path(sysconfig.get_path("stdlib"))
    (library := tmp_path / "lib" / whole.name).mkdir(parents=True)
    for part in whole.iterdir():
        if part.name != "json":
            (library / part.name).symlink_to(part)
    (tmp_path / "bin").mkdir()
    (programs / "python3").symlink_to(shutil.copy(PYTHON, tmp_path / "bin"))
    engine, reason = choose_engine(probed(server), {})
    assert (engine, "lacks json" in reason) == ("offload", True)

    (programs / "python3.15").symlink_to(PYTHON)
    assert choose_engine(probed(server), {})[0] == "native"


def test_an_agent_that_cannot_be_installed(server, programs):
    """Its wheels exist for no such Python."""
    write_script(programs / "python3", python_that("sys.version_info = 3, 99, 0"))
    with open_shell(parse_address(server.address)) as login:
        board = probe(login, None)
        agent, reason = deploy_agent(login, board, {})
        assert (agent, "collecting the agent's wheels for Python 3.99" in reason) == (None, True)
        with pytest.raises(boardrun.ConnectError, match="collecting the agent's wheels"):
            deploy_agent(login, board, {"engine": "native"})


def test_removal_needs_no_python(server, programs, tmp_path):
    for name in (f"agent-{'a' * 16}/main.py", f"store/{'b' * 64}", f"weights/{'c' * 64}", "monitor-linux-x", "notes"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    removed = CliRunner().invoke(main, ["deploy", f"{server.address}&dir={tmp_path}", "--remove"])
    assert (removed.exit_code, os.listdir(tmp_path)) == (0, ["notes"])
