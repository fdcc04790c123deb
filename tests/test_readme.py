import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import REPOSITORY

README = (REPOSITORY / "README.md").read_text()


@pytest.mark.slow
def test_the_readme_runs_as_written():
    programs = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    commands = re.findall(r"^boardrun run examples/.*", README, re.MULTILINE)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def output(*command):
        return subprocess.check_output(command, cwd=REPOSITORY, env=environment, text=True)

    assert "1 output matches" in output("sh", "-c", commands[0])
    first, second = (output(sys.executable, "-c", program) for program in programs)
    assert "1.046529e+06" in first  # 1023 squared
    assert "6., 6., 6." in second


def test_links_between_pages_lead_somewhere():
    for page in [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]:
        for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
