"""What `boardrun deploy` does."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from boardrun.cores.linux import install_monitor
from boardrun.links.address import Address, parse_address
from boardrun.links.deployment.board import Board, probe
from boardrun.links.deployment.deploying import deploy_agent
from boardrun.links.deployment.engine_choice import choose_engine
from boardrun.links.deployment.installing import install
from boardrun.links.deployment.removing import remove_everything
from boardrun.links.deployment.service import SystemdService, install_service
from boardrun.links.inventory import read_inventory
from boardrun.links.shell_boards import open_shell
from boardrun.shells.shell import Shell
from boardrun.transport.connecting import info
from boardrun.util import progress
from boardrun_proto.errors import ConnectError, InputError

_START_SECONDS = 90


@contextmanager
def _on_board(text: str) -> Iterator[tuple[Address, Shell, Board]]:
    address = parse_address(text)
    if address.is_name:
        address = read_inventory(f"deploy: {address} is no ssh:// address").select(address)[0].address
    if not address.traits.has_shell:
        raise InputError(f"deploy: expected an ssh:// address, or the name of one in boardrun.toml, got {address}")
    with open_shell(address) as login:
        yield address, login, probe(login, address.options.get("dir"))


def deploy(text: str) -> str:
    """Returns the path of what it installed."""
    with _on_board(text) as (address, login, board):
        installation, _ = deploy_agent(login, board, address.options)
        return (
            f"{installation.folder}/{installation.bundle}"
            if installation
            else install_monitor(login, board.for_offload())
        )


def deploy_service(text: str, listen: str) -> SystemdService:
    """Returns once the service has answered this host."""
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"--listen: expected HOST:PORT with a fixed port, got {listen!r}")
    with _on_board(text) as (address, login, board):
        engine, reason = choose_engine(board, address.options)
        if engine == "offload":
            raise InputError(
                f"--service: expected an agent on the board, but the engine is offload, whose agent runs on the host: "
                f"{reason}; connect with ssh:// instead"
            )
        service = install_service(login, install(login, board, engine, address.options), listen)
    deadline = time.monotonic() + _START_SECONDS
    with progress.step(f"waiting for {service.address}"):
        while True:
            try:
                info(service.full_address)
                return service
            except ConnectError as error:
                if time.monotonic() > deadline:
                    raise ConnectError(
                        f"the service is installed as {service.full_address}, but does not answer: {error} "
                        "Check the board's firewall, and its `journalctl -t boardrun-agent`"
                    ) from None
                time.sleep(0.5)


def remove(text: str) -> None:
    with _on_board(text) as (address, login, board):
        remove_everything(login, board, address.options.get("dir"))
