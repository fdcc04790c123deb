"""A client and an agent of different releases."""

import json
import subprocess
import sys
import tarfile
from io import BytesIO

import pytest

import boardrun
from support import REPOSITORY
from support.agents import running_agent
from support.commands import cli
from support.modules import SQUARE

pytestmark = pytest.mark.slow
_LAST_RELEASE = "eb1e67b"
_RUN_AGENT = "from boardrun_agent.__main__ import main; main()"


def assert_is_refused_and_diagnosed(agent, monkeypatch):
    monkeypatch.setenv("BOARDRUN_TOKEN", agent.token)
    for reach in (boardrun.connect, boardrun.info):
        with pytest.raises(boardrun.ConnectError, match="the two must be the same") as caught:
            reach(agent.address)
        assert caught.value.command == "boardrun deploy ssh://BOARD --service"
    assert "the two must be the same" in cli("run", SQUARE, "-d", agent.address, status=3).stderr
    fields = json.loads(cli("info", "-d", agent.address, "--json").stdout)
    assert fields["engine"] == "native"
    assert caught.value.command in [problem["command"] for problem in fields["problems"]]
    assert "took the device" not in agent.log


def test_an_agent_of_another_version(tmp_path, monkeypatch):
    program = f"import boardrun_proto; boardrun_proto.__version__ = '9.9'; {_RUN_AGENT}"
    with running_agent(tmp_path, command=[sys.executable, "-c", program]) as agent:
        assert_is_refused_and_diagnosed(agent, monkeypatch)


@pytest.mark.long
def test_an_agent_that_names_no_release(tmp_path, monkeypatch):
    archive = subprocess.check_output(["git", "archive", _LAST_RELEASE, "proto", "device_agent"], cwd=REPOSITORY)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extraction_filter = lambda member, _: member
        files.extractall(tmp_path)
    path = f"PYTHONPATH={tmp_path / 'proto'}:{tmp_path / 'device_agent'}"
    with running_agent(tmp_path, command=["env", path, sys.executable, "-c", _RUN_AGENT]) as agent:
        assert_is_refused_and_diagnosed(agent, monkeypatch)
