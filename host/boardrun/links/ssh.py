"""`ssh://`: an agent that is deployed if need be, runs for one connection, and is reached through a tunnel."""

import contextlib
import secrets
import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from boardrun import ssh
from boardrun.address import Address
from boardrun.deployment.board import probe
from boardrun.deployment.installing import install
from boardrun.links import Credentials, Endpoint
from boardrun_proto.errors import ConnectError

OPTIONS = (*ssh.OPTIONS, "dir", "engine", "wheels")
_START_SECONDS = 180  # an emulated board on a busy host needs tens of seconds
# sshd can take hours to notice a link that was cut in silence, so the agent listens for the host itself.
_HEARTBEAT_SECONDS, _SILENCE_SECONDS = 5, 45


@contextmanager
def reach(address: Address, credentials: Credentials) -> Iterator[Endpoint]:
    address.check_options(OPTIONS)
    with ssh.log_in(address) as login:
        installation = install(login, probe(login, address.options.get("dir")), address.options.get("wheels"))
        engine = address.options.get("engine", "native")
        arguments = [f"--attached={_SILENCE_SECONDS}", "--listen=127.0.0.1:0", f"--engine={engine}"]
        token = secrets.token_urlsafe(32)
        with login.start(shlex.join(["exec", *installation.agent_command(*arguments)]), "starting the agent") as agent:
            agent.write(f"{token}\n".encode())
            with _heartbeat(agent):
                while not (line := agent.read_line(_START_SECONDS)).startswith("listening on "):
                    pass
                with login.forward(int(line.rpartition(":")[2])) as port:
                    yield Endpoint(f"ipv4:127.0.0.1:{port}", token)


@contextmanager
def _heartbeat(agent: ssh.Command) -> Iterator[None]:
    def beat() -> None:
        with contextlib.suppress(ConnectError):
            while not stop.wait(_HEARTBEAT_SECONDS):
                agent.write(b"\n")

    stop = threading.Event()
    threading.Thread(target=beat, name="boardrun-heartbeat", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
