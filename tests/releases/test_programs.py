"""A program that followed the first release's manual still runs."""

import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from support import MODELS
from support.agents import running_agent


@pytest.mark.long
def test_every_operation(tmp_path):
    with running_agent(tmp_path) as agent:
        address = f"{agent.address}?token_file={quote(str(tmp_path / 'token'))}"
        program = [sys.executable, Path(__file__).with_name("program.py"), address, MODELS]
        assert subprocess.check_output(program, cwd=tmp_path, text=True) == "done\n"
