"""Control codes in names never reach the terminal."""

import io
import json
import subprocess
import sys

import pytest

import boardrun
from boardrun.util import progress, terminal
from boardrun.util.notices import log
from support.commands import BOARDRUN, cli
from support.modules import FOUR, SQUARE

NAME = "é\x1b]0;title\x07\x1bc\r\x9b\u202e"
SHOWN = r"é\x1b]0;title\x07\x1bc\r\x9b\u202e"


@pytest.fixture
def signature(tmp_path):
    named = [{"name": NAME}]
    path = tmp_path / "signature.json"
    path.write_text(json.dumps({"functions": {"main": {"inputs": named, "outputs": named}}}))
    return path


def test_a_command_spells_them_out(signature):
    command = [BOARDRUN, "run", SQUARE, f"--signature={signature}", "--input=4xf32=2"]
    assert f"{SHOWN}: 4xf32=4 4 4 4" in subprocess.check_output(command).decode()


def test_json_keeps_the_name(signature):
    printed = cli("run", SQUARE, f"--signature={signature}", "--input=4xf32=2", "--json").stdout
    assert json.loads(printed)["outputs"][0]["name"] == NAME


def test_errors_and_the_log_spell_them_out_in_python(device, signature, caplog):
    with pytest.raises(boardrun.InputError) as error:
        device.load(SQUARE, signature=signature).run(FOUR[:3])
    assert SHOWN in str(error.value)
    log.warning("about %s", NAME)
    assert caplog.messages[-1] == f"about {SHOWN}"


def test_a_progress_bar_draws_but_lets_no_name_through(monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    with terminal.plain_text(), progress.step("working"):
        print(NAME, file=sys.stderr)
    assert SHOWN in screen.getvalue()
    assert "\x1b[?25l" in screen.getvalue()  # the bar hid the cursor
