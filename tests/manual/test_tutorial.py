"""Follows the tutorial as a new user would, with an emulated Linux board as the reader's own."""

import sys

import pytest

from support import REPOSITORY, require_core_emulators
from support.boards import arm64_board
from support.environments import environment
from support.transcripts import check, run_page


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_the_tutorial(tmp_path):
    require_core_emulators()
    programs = environment(tmp_path / "env", sys.executable, "pip", f"boardrun[all] @ {REPOSITORY.as_uri()}")
    (folder := tmp_path / "empty").mkdir()
    with arm64_board(deployed=False) as board:
        # Its address has a port and keys, which would not fit the page's commands and tables.
        (folder / "boardrun.toml").write_text(f'[devices.my-own-board]\naddress = "{board.address}"\n')
        text = (REPOSITORY / "docs/tutorial.md").read_text().replace("ssh://pi@rpi5", "my-own-board")
        steps = run_page(text, folder, programs)
    check(steps)
