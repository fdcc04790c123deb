"""How to reach a host, as OpenSSH reads the user's configuration."""

import getpass
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from boardrun.util.hosts import user_host_port
from boardrun_proto.errors import ConnectError, CredentialsError, InputError, UnreachableError

OPTIONS = ("key", "known_hosts", "config")
_CONNECT_SECONDS = 20
_CONFIG_SECONDS = 30  # `Match exec` runs the user's own commands
_DEFAULT_KEYS = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"]
_DEFAULT_KNOWN_HOSTS = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
# These would be options to `ssh`, or code in a `Match exec` or a ProxyCommand.
_NOT_A_NAME = re.compile(r"""^-|[\s\x00-\x1f'"`$;&|<>(){}*?!#]""")


@dataclass(frozen=True)
class SshSettings:
    name: str  # for messages
    user: str
    host: str
    port: int
    config: Path | None
    keys: tuple[Path, ...]
    only_these_keys: bool
    use_agent: bool
    host_key_alias: str | None
    known_hosts: tuple[Path, ...]  # new keys go into the first
    system_known_hosts: tuple[Path, ...]
    revoked_host_keys: Path | None
    hash_known_hosts: bool
    strict_host_key_checking: str
    proxy_jump: str | None
    proxy_command: str | None
    connect_seconds: int
    may_prompt: bool

    def failure(self, step: str, cause: str, remedy: str = "") -> ConnectError:
        return ConnectError(f"{self.name}: {step}: {cause}", remedy=remedy)

    def absence(self, step: str, cause: str, remedy: str = "") -> UnreachableError:
        return UnreachableError(f"{self.name}: {step}: {cause}", remedy=remedy)

    def refusal(self, step: str, cause: str, remedy: str = "") -> CredentialsError:
        return CredentialsError(f"{self.name}: {step}: {cause}", remedy=remedy)


def read_settings(name: str, target: str, options: Mapping[str, str]) -> SshSettings:
    files = {option: Path(os.path.expanduser(text)) for option, text in options.items()}
    for option, path in files.items():
        if path.is_dir() or not (option == "known_hosts" or path.exists()):
            raise InputError(f"{name}: ?{option}= must name a file, and {path} is not one")
    return resolve(name, *user_host_port(target, name), files)


def resolve(name: str, user: str | None, alias: str, port: int | None, files: Mapping[str, Path]) -> SshSettings:
    for word in (alias, user or ""):
        if _NOT_A_NAME.search(word):
            raise InputError(f"{name}: expected a host or user name, got {word!r}")
    if port == 0:
        raise InputError(f"{name}: expected a port from 1 to 65535, got 0")
    values = _ask_ssh(name, user, alias, port, files.get("config"))

    def value(keyword: str, default: str = "") -> str:
        found = values.get(keyword, ["none"])[0]
        return default if found == "none" else found

    user = value("user") or user or getpass.getuser()
    host = value("hostname", alias)
    port = int(value("port") or port or 22)
    tokens = {"%": "%", "h": host, "p": str(port), "r": user, "n": alias, "k": value("hostkeyalias", alias)}
    tokens |= {"d": str(Path.home()), "u": getpass.getuser(), "l": socket.gethostname()}

    def expand(text: str) -> str:
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def expand_path(text: str) -> Path:
        return Path(os.path.expanduser(os.path.expandvars(expand(text))))

    keys = [expand_path(key) for key in values.get("identityfile", _DEFAULT_KEYS)]
    revoked = value("revokedhostkeys")
    known_hosts = _paths(value("userknownhostsfile"))
    if not values or known_hosts == tuple(_account_home() / text[2:] for text in _DEFAULT_KNOWN_HOSTS):
        known_hosts = tuple(Path(text).expanduser() for text in _DEFAULT_KNOWN_HOSTS)
    on_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    return SshSettings(
        name=name,
        user=user,
        host=host,
        port=port,
        config=files.get("config"),
        keys=(files["key"],) if "key" in files else tuple(key for key in keys if os.path.isfile(key)),
        only_these_keys="key" in files or value("identitiesonly") == "yes",
        use_agent=values.get("identityagent") != ["none"],
        host_key_alias=value("hostkeyalias") or None,
        known_hosts=(files["known_hosts"],) if "known_hosts" in files else known_hosts,
        system_known_hosts=_paths(value("globalknownhostsfile")),
        revoked_host_keys=expand_path(revoked) if revoked else None,
        hash_known_hosts=value("hashknownhosts") == "yes",
        strict_host_key_checking=value("stricthostkeychecking", "ask"),
        proxy_jump=value("proxyjump") or None,
        proxy_command=expand(value("proxycommand")) or None,
        connect_seconds=int(value("connecttimeout", "0")) or _CONNECT_SECONDS,
        may_prompt=on_terminal and value("batchmode") != "yes",
    )


def _ask_ssh(name: str, user: str | None, alias: str, port: int | None, config: Path | None) -> dict[str, list[str]]:
    """What `ssh -G` prints, by keyword. Empty where there is no `ssh`."""
    own_config = Path.home() / ".ssh" / "config"
    if not (program := shutil.which("ssh")):
        unread = config or own_config
        # Without its settings, the name could lead to another host, which would get the model and perhaps a password.
        if unread.exists() and unread.stat().st_size:
            raise InputError(
                f"{name}: reading {unread} needs OpenSSH's `ssh` program",
                remedy="install that, or log in without any settings by naming an empty file with ?config=",
            )
        return {}
    command = [program, "-G", "-T"]
    if config:
        command += ["-F", str(config.absolute())]
    elif Path.home() != _account_home():  # ssh itself takes no notice of $HOME
        command += ["-F", str(own_config) if own_config.exists() else "none"]
    command += [*(["-l", user] if user else []), *(["-p", str(port)] if port else []), "--", alias]
    step = f"{name}: reading the SSH configuration"
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CONFIG_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConnectError(f"{step}: {error}", remedy=f"check that `ssh -G {alias}` works") from None
    if done.returncode:
        raise InputError(f"{step}: {' '.join(done.stderr.decode(errors='replace').split())}", remedy="correct the file")
    values: dict[str, list[str]] = {}
    for line in os.fsdecode(done.stdout).splitlines():
        keyword, _, text = line.partition(" ")
        values.setdefault(keyword, []).append(text)
    return values


def _account_home() -> Path:
    return Path(os.path.expanduser(f"~{getpass.getuser()}"))


def _paths(text: str) -> tuple[Path, ...]:
    """`ssh -G` joins paths with spaces and does not quote them, so a new one starts only at a root."""
    return tuple(
        Path(os.path.expanduser(path)) for path in re.split(r" (?=[/~]|[A-Za-z]:|__PROGRAMDATA__)", text) if path
    )
