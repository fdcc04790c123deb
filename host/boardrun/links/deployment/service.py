"""An agent that stays on the board under systemd, and serves over TLS."""

import datetime
import hashlib
import ipaddress
import json
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from boardrun.links.deployment.board import Python, run_script
from boardrun.links.deployment.installing import Installation
from boardrun.shells.shell import Shell

_SUBJECT = x509.Name.from_rfc4514_string("CN=boardrun-agent")
_VALID_DAYS = 3650


@dataclass(frozen=True)
class SystemdService:
    """How to reach it, with the host's copies of its token and certificate."""

    address: str
    token_file: Path
    ca: Path

    @property
    def full_address(self) -> str:
        return f"{self.address}?token_file={quote(str(self.token_file))}&ca={quote(str(self.ca))}"


def make_certificate(host: str) -> tuple[str, str]:
    """A self-signed certificate for one host name or IP address, and its key, as PEM."""
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host.encode("idna").decode())
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    start = now - datetime.timedelta(days=2)
    end = now + datetime.timedelta(days=_VALID_DAYS)
    builder = x509.CertificateBuilder(_SUBJECT, _SUBJECT, key.public_key(), x509.random_serial_number(), start, end)
    certificate = builder.add_extension(x509.SubjectAlternativeName([name]), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), private.decode()


def install_service(shell: Shell, installation: Installation, listen: str) -> SystemdService:
    assert shell.network_address
    host = shell.network_address[0]
    folder = f"{installation.folder}/service"
    certificate, key = make_certificate(host)
    files = {"token": secrets.token_urlsafe(32), "certificate.pem": certificate, "key.pem": key}
    secret_files = [
        "--token-file",
        f"{folder}/token",
        f"--tls-cert={folder}/certificate.pem",
        f"--tls-key={folder}/key.pem",
    ]
    request = {
        "command": installation.agent_command(f"--listen={listen}", *secret_files),
        "files": files,
        "host": host,
    }
    in_use = json.loads(_ask(shell, installation.python, installation.folder, "installing the service", request))
    copies = _copies(shell, installation.folder)
    copies.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("token", "certificate.pem"):
        (copies / name).touch(0o600)
        (copies / name).write_text(in_use[name])
    port = listen.rpartition(":")[2]
    address = f"grpcs://[{host}]:{port}" if ":" in host else f"grpcs://{host}:{port}"
    return SystemdService(address, copies / "token", copies / "certificate.pem")


def remove_service(shell: Shell, python: Python, folder: str) -> None:
    _ask(shell, python, folder, "removing the service", {"command": None})
    if shell.network_address:
        shutil.rmtree(_copies(shell, folder), ignore_errors=True)


def _ask(shell: Shell, python: Python, folder: str, step: str, request: object) -> str:
    """The secrets travel on standard input, never in a command line."""
    return run_script(shell, python, "service", step, f"{folder}/service", data=[f"{json.dumps(request)}\n".encode()])


def _copies(shell: Shell, folder: str) -> Path:
    """Each folder on a board can hold a service."""
    assert shell.network_address
    host, port = shell.network_address
    name = f"{host}-{port}-{hashlib.sha256(folder.encode()).hexdigest()[:8]}"
    return Path(platformdirs.user_config_dir("boardrun"), "services", quote(name, safe=""))
