"""`ssh://`: an agent that is deployed if need be, and runs for one connection."""

import secrets
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from boardrun.cores.linux import install_monitor, offloaded_board
from boardrun.links.address import Address
from boardrun.links.deployment.board import probe
from boardrun.links.deployment.carrier import carried_board
from boardrun.links.deployment.deploying import deploy_agent
from boardrun.links.deployment.installing import Installation
from boardrun.links.endpoint import Caller, Endpoint
from boardrun.shells import ssh

OPTIONS = (*ssh.OPTIONS, "dir", "engine", "tools", "wheels")
_START_SECONDS = 180  # an emulated board on a busy host needs tens of seconds
_SILENCE_SECONDS = 45  # without a heartbeat, after which the agent stops


@contextmanager
def reach(address: Address, caller: Caller) -> Iterator[Endpoint]:
    address.check_options(OPTIONS)
    options = address.options
    with ExitStack() as connection, ExitStack() as owned:
        login = connection.enter_context(ssh.log_in(address))
        board = probe(login, options.get("dir"))
        installation, reason = deploy_agent(login, board, options)
        if installation:
            endpoint = owned.enter_context(_tunnelled_agent(login, installation))
        else:
            monitor = install_monitor(login, board)
            carried = None if caller.is_only_asking else owned.enter_context(carried_board(address, board, monitor))
            if carried:
                connection.close()
            endpoint = carried or owned.enter_context(offloaded_board(login, board, monitor))
        yield replace(endpoint, engine_note=reason)


@contextmanager
def _tunnelled_agent(login: ssh.Login, installation: Installation) -> Iterator[Endpoint]:
    arguments = [f"--attached={_SILENCE_SECONDS}", "--listen=127.0.0.1:0"]
    token = secrets.token_urlsafe(32)
    with login.start(shlex.join(["exec", *installation.agent_command(*arguments)]), "starting the agent") as agent:
        agent.write(f"{token}\n".encode())
        with agent.heartbeat():
            while not (line := agent.read_line(_START_SECONDS)).startswith("listening on "):
                pass
            with login.forward(int(line.rpartition(":")[2])) as port:
                yield Endpoint(f"ipv4:127.0.0.1:{port}", token)
