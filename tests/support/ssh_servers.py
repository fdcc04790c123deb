"""Real OpenSSH and dropbear servers on loopback.

nss_wrapper gives each its own account list, in which USER has the uid of whoever runs the tests.
"""

import getpass
import os
import pty
import secrets
import select
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

from boardrun.links.address import parse_address
from boardrun.links.shell_boards import open_shell
from support import REPOSITORY, require_program, wait_until

USER, PASSWORD = "board", "open sesame"
_PASSWORD_HASH = (  # openssl passwd -6
    "$6$board$C9BxpZm5I1zpuMLWipeqFTAOlEGfEN333GGujJujpyWtvoYwpy23RoIjUDEN0mStoJ1icx8jUBBCYEDNjdRP/."
)
HOST_KEY_ALIAS = "test-board"


@dataclass(frozen=True)
class SshServer:
    host: str
    port: int
    folder: Path
    home: Path
    queue: str

    @property
    def key(self):
        return self.folder / "key"

    @property
    def known_hosts(self):
        return self.folder / "known_hosts"

    @property
    def config(self):
        return self.folder / "config"

    @property
    def address(self):
        return self.address_via(self.port)

    def address_via(self, port):
        return self.address_with(port, key=self.key, known_hosts=self.known_hosts, config=self.config)

    def address_with(self, port=None, *, user=USER, **options):
        host = f"[{self.host}]" if ":" in self.host else self.host
        query = "&".join(f"{name}={quote(str(value))}" for name, value in options.items())
        return f"ssh://{user}@{host}:{port or self.port}?{query}"

    def authorize(self, key):
        with (self.home / ".ssh/authorized_keys").open("a") as file:
            file.write(public_key(key) + "\n")


def make_key(path, kind="ed25519", passphrase="", options=()):
    command = [require_program("ssh-keygen"), "-q", "-a1", "-t", kind, "-N", passphrase, "-f", path, *options]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    return path


def public_key(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def free_port(host="127.0.0.1"):
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        return listener.getsockname()[1]


@contextmanager
def openssh_server(folder, *, login_script="", options=(), host="127.0.0.1", host_key_types=("ed25519",)):
    """`options` are lines of sshd_config, which win over those here. Host keys are `folder/host_TYPE`."""
    program = require_program("sshd")
    server = _prepare(folder, host, login_script, host_key_types)
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # the empty folder that it confines itself to
    lines = [
        *options,
        *(f'HostKey "{server.folder}/host_{kind}"' for kind in host_key_types),
        f"ListenAddress [{host}]:{server.port}",
        f"ForceCommand {_session_command(server)}",
        *("PidFile none", "StrictModes no", "UsePAM no", "PermitRootLogin yes", "PermitUserRC no"),
        *("PasswordAuthentication no", "KbdInteractiveAuthentication no"),
    ]
    (server.folder / "sshd_config").write_text("\n".join(lines) + "\n")
    with _serving(server, [program, "-D", "-e", "-f", server.folder / "sshd_config"], _PASSWORD_HASH):
        yield server


@contextmanager
def dropbear_server(folder, *, login_script="", options=(), host="127.0.0.1", passwordless=False):
    """`options` are arguments of dropbear. It takes PASSWORD too, or with `passwordless` asks for nothing."""
    program = require_program("dropbear")
    server = _prepare(folder, host, login_script, ["ed25519"])
    host_key = server.folder / "host_dropbear"
    convert = [require_program("dropbearconvert"), "openssh", "dropbear", server.folder / "host_ed25519", host_key]
    subprocess.run(convert, check=True, capture_output=True)
    command = [program, "-F", "-E", "-r", host_key, "-p", f"[{host}]:{server.port}", "-P", server.folder / "pid"]
    command += ["-c", _session_command(server), *options, *(["-B"] if passwordless else [])]
    with _serving(server, command, "" if passwordless else _PASSWORD_HASH):
        yield server


def home_on(address):
    """Logs in, and says where that led."""
    with open_shell(parse_address(address)) as login:
        return Path(login.run('printf %s "$HOME"', "testing"))


def log_in_on_terminal(address, *dialogue):
    """All that a terminal shows of `home_on`, when each (prompt, answer) is typed in turn."""
    program = "import os, sys; os.login_tty(0); from support.ssh_servers import home_on; print(home_on(sys.argv[1]))"
    keyboard, terminal = pty.openpty()
    command, screen, answered, pending = [sys.executable, "-c", program, address], b"", 0, list(dialogue)
    with subprocess.Popen(command, stdin=terminal, cwd=REPOSITORY / "tests") as process:
        os.close(terminal)
        with suppress(OSError), open(keyboard, "r+b", buffering=0) as file:  # the end of a terminal is EIO
            while select.select([file], [], [], 60)[0] and (shown := file.read(4096)):
                screen += shown
                if pending and pending[0][0].encode() in screen[answered:]:
                    file.write(f"{pending.pop(0)[1]}\n".encode())
                    answered = len(screen)
        process.kill()
    assert not pending, screen
    return screen.decode()


@pytest.fixture(autouse=True)
def ssh_folder(tmp_path_factory, monkeypatch):
    """An empty ~/.ssh, and no ssh-agent, for the tests of a module that imports this."""
    folder = tmp_path_factory.mktemp("user") / "my home" / ".ssh"
    folder.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return folder


def _prepare(folder, host, login_script, host_key_types):
    folder = Path(folder).absolute()
    server = SshServer(host, free_port(host), folder, folder / """the "board's" home""", secrets.token_hex(4))
    server.home.mkdir(mode=0o755, parents=True)
    (server.home / ".ssh").mkdir(mode=0o700)
    (server.home / ".ssh/authorized_keys").touch(0o600)
    server.authorize(make_key(server.key))
    host_keys = [make_key(folder / f"host_{kind}", kind) for kind in host_key_types]
    server.known_hosts.write_text("".join(f"{HOST_KEY_ALIAS} {public_key(key)}\n" for key in host_keys))
    server.config.write_text(f"HostKeyAlias {HOST_KEY_ALIAS}\n")
    user = shlex.quote(getpass.getuser())
    (folder / "session").write_text(
        f"export BOARDRUN_QUEUE={server.queue} USER={user} LOGNAME={user}\n"
        f'{login_script}\neval "$SSH_ORIGINAL_COMMAND"\n'
    )
    return server


def _session_command(server):
    return shlex.join(["exec", "/bin/sh", str(server.folder / "session")])


@contextmanager
def _serving(server, command, password_hash):
    library = next(Path("/usr").glob("lib*/*/libnss_wrapper.so"), None)
    if not library:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("libnss-wrapper is not installed")
    passwd, group, log = (server.folder / name for name in ("passwd", "group", "log"))
    passwd.write_text(
        f"{USER}:{password_hash}:{os.getuid()}:{os.getgid()}::{server.home}:/bin/sh\n"
        "sshd:*:65534:65534::/run/sshd:/bin/false\n"
    )
    group.write_text(f"{USER}:x:{os.getgid()}:\n")
    environment = {"LD_PRELOAD": library, "NSS_WRAPPER_PASSWD": passwd, "NSS_WRAPPER_GROUP": group}

    def is_listening():
        assert process.poll() is None, log.read_text()
        return "Server listening" in log.read_text() or (server.folder / "pid").exists()

    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        wait_until(is_listening)
        yield
    finally:
        process.terminate()
        process.wait()
