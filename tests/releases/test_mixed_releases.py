"""A client and an agent of different releases work together."""

import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

import boardrun
from support import MODELS, REPOSITORY
from support.agents import running_agent
from support.environments import environment
from support.modules import FOUR

pytestmark = pytest.mark.long
RELEASES = ["839466e", "eb1e67b"]
TODAY = Path(sys.executable).parent


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory):
    wanted = f"boardrun[compile] @ git+{REPOSITORY.as_uri()}@{request.param}"
    return environment(tmp_path_factory.mktemp("release") / "env", sys.executable, wanted)


@pytest.mark.parametrize("older", ["client", "agent"])
def test_every_operation(released, older, tmp_path):
    client, server = (released, TODAY) if older == "client" else (TODAY, released)
    with running_agent(tmp_path, command=[server / "boardrun-agent"]) as agent:
        address = f"{agent.address}?token_file={quote(str(tmp_path / 'token'))}"
        program = [client / "python", Path(__file__).with_name("program.py"), address, MODELS]
        assert subprocess.check_output(program, cwd=tmp_path, text=True) == "done\n"


@pytest.mark.parametrize("released", ["839466e"], indirect=True)
def test_an_agent_without_mutable_tensors_says_so(released, tmp_path):
    with running_agent(tmp_path, command=[released / "boardrun-agent"]) as agent, agent.connect() as device:
        with pytest.raises(boardrun.ConnectError, match="Upgrade the agent"):
            device.put(FOUR, mutable=True)
        assert device.put(FOUR).numpy().tolist() == FOUR.tolist()
