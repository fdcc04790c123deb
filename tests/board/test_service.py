"""`boardrun deploy --service`, under a real systemd."""

import re
import socket

import numpy as np
import pytest
from click.testing import CliRunner

import boardrun
from boardrun.cli import main
from boardrun.cores.qemu.guest_files import OPENSSH, USER
from boardrun.cores.qemu.machines import AARCH64
from boardrun.links.deployment.bundle import Bundle
from support.boards import arm64_board
from support.modules import FOUR, SQUARE

pytestmark = pytest.mark.long

# No package's scripts ran, so these files do their work.
PAM = "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session"))
SYSTEMD_FILES = {
    "sbin/start": (
        "#!/bin/sh\nsystemd-sysusers\nsystemd-machine-id-setup\nexec /lib/systemd/systemd --unit=test.target\n"
    ),
    "etc/systemd/system/test.target": "[Unit]\nWants=multi-user.target test-sshd.service\n",
    "etc/systemd/system/test-sshd.service": (
        "[Unit]\nAfter=systemd-logind.service\n"
        "[Service]\nExecStart=/usr/sbin/sshd -D -e\nRuntimeDirectory=sshd\nStandardError=append:/dev/console\n"
    ),
    "etc/ssh/sshd_config": OPENSSH.files["etc/ssh/sshd_config"] + "UsePAM yes\n",
    "etc/pam.d/other": PAM,
    "etc/pam.d/sshd": PAM + "session optional pam_systemd.so\n",
    "etc/pam.d/systemd-user": PAM + "session optional pam_systemd.so\n",
}


@pytest.fixture(scope="module")
def board():
    packages = ["systemd", "dbus", "libpam-systemd", "mount"]
    # Without -icount it boots sooner, and nothing is counted here.
    with arm64_board(packages=packages, files=SYSTEMD_FILES, options=["-smp", "1"]) as board:
        yield board
        print(board.emulated.qemu.console())


def forward_a_port(board):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    assert board.emulated.qemu.ask(f"hostfwd_add tcp:127.0.0.1:{port}-:{port}") == ""
    return port


def deploy(*arguments):
    return CliRunner().invoke(main, ["deploy", *arguments], env={"COLUMNS": "1000"})


@pytest.mark.parametrize("user", ["root", USER])
def test_service(board, user, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    port, address = forward_a_port(board), board.emulated.address(user)
    if user == "root":
        address += "&dir=/opt/it's 100%25 $odd"
    else:
        bundle, _ = Bundle(AARCH64.arch, AARCH64.python).build()
        address += f"&engine=tools&tools=~/.boardrun/{bundle}/iree/_runtime_libs"
    install = [address, "--service", f"--listen=[::]:{port}"]
    if user != "root":
        refused = deploy(*install)  # there is no polkit here to let a user linger
        assert refused.exit_code == 3, refused.output
        board.run(re.search(r"run: sudo (loginctl enable-linger \w+)", refused.output)[1], "root")
    installed = deploy(*install)
    assert installed.exit_code == 0, installed.output + board.run("journalctl -n 30 --no-pager", "root")
    service = re.search(r"grpcs://\S+\?\S+", installed.output)[0]

    with boardrun.connect(service) as device:
        assert device.info.engine == ("native" if user == "root" else "tools")
        np.testing.assert_array_equal(device.load(SQUARE).run(FOUR).outputs[0], FOUR**2)
        with pytest.raises(boardrun.BusyError):
            boardrun.connect(board.address, wait=0)

    removed = deploy(address, "--remove")
    assert removed.exit_code == 0, removed.output
    leftovers = "find /etc /opt /run/systemd ~ -name '*boardrun*' -o -name '*odd'; pidof python3; true"
    assert board.run(leftovers, user) == ""
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
