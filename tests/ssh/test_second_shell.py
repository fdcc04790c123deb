"""A new way to a board's shell is one file, support/piped_shell.py, and one line of a table."""

import secrets
import shlex
from urllib.parse import quote

import psutil
import pytest

import boardrun
from boardrun.links.address import parse_address
from boardrun.links.schemes import SCHEMES, Scheme
from support import REPOSITORY
from support.commands import cli
from support.modules import FOUR, SQUARE


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(SCHEMES, "sh", Scheme("support.piped_shell", "sh:NAME", has_shell=True))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests"))  # for the process that carries offload's traffic
    monkeypatch.setenv("BOARDRUN_QUEUE", secrets.token_hex(4))


def assert_runs_and_is_held(device, address):
    assert device.load(SQUARE).run(FOUR).outputs[0].tolist() == [1, 4, 9, 16]
    with pytest.raises(boardrun.BusyError, match="held by this same process"):
        boardrun.connect(address.replace("sh:one", "sh:two"))


def test_deploying_running_and_removing(tmp_path):
    address = f"sh:one?home={quote(str(tmp_path))}"
    deployment = boardrun.deploy(address)
    (agent,) = (tmp_path / ".boardrun").iterdir()
    assert str(deployment) == f"installed {agent}"
    with boardrun.connect(address) as device:
        assert_runs_and_is_held(device, address)
    assert "no network leads to sh:one" in cli("deploy", address, "--service", status=2).stderr
    assert cli("deploy", address, "--remove").stdout.startswith("nothing of boardrun is left")
    assert not (tmp_path / ".boardrun").exists()


@pytest.mark.long
def test_offload_and_its_carrier(bare_riscv64_board, tmp_path):
    board = parse_address(bare_riscv64_board.address)
    user, host, port = board.user_host_port()
    files = ["-F/dev/null", f"-i{board.options['key']}", f"-oUserKnownHostsFile={board.options['known_hosts']}"]
    via = shlex.join(["ssh", *files, f"-p{port}", f"{user}@{host}"])
    address = f"sh:one?home={quote(str(tmp_path))}&via={quote(via)}&dir=/tmp/second-shell"
    with boardrun.connect(address) as device:
        assert device.info.engine == "offload"
        assert any("boardrun.links.carrier" in child.cmdline() for child in psutil.Process().children())
        assert_runs_and_is_held(device, address)
    assert boardrun.deploy(address, remove=True).installed is None
