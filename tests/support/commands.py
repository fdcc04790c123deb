"""The `boardrun` command, run in this process."""

import sys
from pathlib import Path

from click.testing import CliRunner

from boardrun.cli import main

BOARDRUN = Path(sys.executable).with_name("boardrun")


def cli(*arguments, status=0, charset="utf-8"):
    result = CliRunner(charset).invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "a bug in boardrun" not in result.stderr
    return result
