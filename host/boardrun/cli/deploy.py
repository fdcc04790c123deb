"""`boardrun deploy`"""

import click

from boardrun.cli import printing


@click.command("deploy")
@click.argument("address", metavar="DEVICE")
@click.option("--service", is_flag=True, help="Leave an agent running under systemd, with TLS.")
@click.option("--listen", metavar="HOST:PORT", help="Where the service listens. Default: [::]:50905, every address.")
@click.option("--remove", is_flag=True, help="Take away the agent, its service and its stored modules.")
def deploy_command(address: str, service: bool, listen: str | None, remove: bool) -> None:
    """Install the agent on an ssh:// board, or remove it.

    DEVICE is its address, or its name in boardrun.toml. Connecting installs it too. This does it ahead of time.
    """
    from boardrun.workflows import deploy as deploy_commands

    if (service and remove) or (listen and not service):
        raise click.UsageError("give --service, with or without --listen, or give --remove")
    if remove:
        deploy_commands.remove(address)
        click.echo(f"nothing of boardrun is left on {address}")
    elif service:
        running = deploy_commands.deploy_service(address, listen or "[::]:50905")
        files = [("token", str(running.token_file)), ("certificate", str(running.ca))]
        printing.print_rows([("address", running.address), *files, ("all in one", running.full_address)])
    else:
        click.echo(f"installed {deploy_commands.deploy(address)}")
