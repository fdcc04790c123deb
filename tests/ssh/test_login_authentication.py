import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from boardrun import ConnectError
from support import require_program, wait_until
from support.ssh_servers import PASSWORD, USER, dropbear_server, home_on, log_in_on_terminal, make_key, openssh_server
from support.ssh_servers import ssh_folder as ssh_folder


@pytest.fixture(scope="module", params=["openssh", "dropbear"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    is_openssh = request.param == "openssh"
    with (
        openssh_server(folder, options=["PasswordAuthentication yes"]) if is_openssh else dropbear_server(folder) as it
    ):
        yield it


@pytest.fixture
def add_to_agent(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket
        path = Path(folder, "agent")
        with subprocess.Popen([require_program("ssh-agent"), "-D", "-a", path], stdout=subprocess.DEVNULL) as agent:
            try:
                wait_until(path.exists)
                monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
                yield lambda key: subprocess.run(["ssh-add", "-q", key], check=True)
            finally:
                agent.terminate()


def address(server, **options):
    return server.address_with(**{"known_hosts": server.known_hosts, "config": server.config, **options})


@pytest.mark.parametrize(
    ("kind", "options"), [("ed25519", []), ("ecdsa", ["-m", "PKCS8"]), ("rsa", ["-b", "2048", "-m", "PEM"])]
)
def test_default_key_files(server, ssh_folder, kind, options):
    server.authorize(key := make_key(ssh_folder / f"id_{kind}", kind, options=options))
    key.write_bytes(key.read_bytes().replace(b"\n", b"\r\n"))
    assert home_on(address(server)) == server.home


def test_wrong_key(server, ssh_folder):
    wrong = make_key(ssh_folder / "wrong")
    with pytest.raises(ConnectError, match=f"logging in as {USER}: permission denied: .*wrong was refused.*terminal"):
        home_on(address(server, key=wrong))
    with pytest.raises(ConnectError, match=r"wrong.pub is unusable \(not a private key"):
        home_on(address(server, key=f"{wrong}.pub"))
    assert home_on(server.address) == server.home


def test_agent_and_identities_only(server, ssh_folder, add_to_agent):
    server.authorize(key := make_key(ssh_folder / "held", "rsa", options=["-b", "2048"]))
    add_to_agent(make_key(ssh_folder / "wrong"))
    add_to_agent(key)
    assert home_on(address(server)) == server.home
    (config := ssh_folder / "only").write_text(server.config.read_text() + "IdentitiesOnly yes\n")
    with pytest.raises(ConnectError, match="no key to offer"):
        home_on(address(server, config=config))


def test_locked_key_in_a_crowded_agent(server, ssh_folder, add_to_agent):
    for number in range(11):  # more than either server lets a client try
        add_to_agent(make_key(ssh_folder / f"wrong{number}"))
    add_to_agent(key := shutil.copy(server.key, ssh_folder / "locked"))
    subprocess.run(["ssh-keygen", "-qp", "-a1", "-P", "", "-N", "secret", "-f", key], check=True)
    assert home_on(address(server, key=key)) == server.home


def test_user_certificate(tmp_path, ssh_folder):
    authority, key = make_key(ssh_folder / "authority"), make_key(ssh_folder / "id_ed25519")
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "test", "-n", USER, f"{key}.pub"], check=True)
    with openssh_server(tmp_path, options=[f'TrustedUserCAKeys "{authority}.pub"']) as server:
        assert home_on(address(server)) == server.home


def test_passwordless_account(tmp_path):
    with dropbear_server(tmp_path, passwordless=True) as server:
        assert home_on(address(server)) == server.home


@pytest.mark.slow
def test_passphrase(server, ssh_folder):
    server.authorize(key := make_key(ssh_folder / "id_ed25519", passphrase="sésame"))
    with pytest.raises(ConnectError, match="id_ed25519 needs a passphrase"):
        home_on(address(server))
    screen = log_in_on_terminal(address(server), (f"Passphrase for {key}", "wrong"), ("Passphrase", "sésame"))
    assert str(server.home) in screen and "sésame" not in screen


@pytest.mark.slow
def test_password(server):
    screen = log_in_on_terminal(address(server), ("password: ", "wrong"), ("password: ", PASSWORD))
    assert str(server.home) in screen and PASSWORD not in screen


@pytest.mark.slow
def test_key_and_then_password(tmp_path):
    options = ["PasswordAuthentication yes", "AuthenticationMethods publickey,password"]
    with openssh_server(tmp_path, options=options) as server:
        with pytest.raises(ConnectError, match="key is not enough; the server takes password"):
            home_on(server.address)
        assert str(server.home) in log_in_on_terminal(server.address, ("password: ", PASSWORD))
