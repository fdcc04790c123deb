"""`boardrun devices`"""

import datetime
from typing import TYPE_CHECKING, Any

import click

from boardrun.cli import options, printing
from boardrun.cli.exits import explain
from boardrun_proto.text import printable

if TYPE_CHECKING:
    from boardrun.links.inventory import Entry

_MOST_AT_ONCE = 128


@click.command("devices")
@options.as_json
def devices_command(as_json: bool) -> None:
    """Show which devices of boardrun.toml are free, busy or unreachable."""
    from concurrent.futures import ThreadPoolExecutor

    from boardrun.links.inventory import read_inventory

    inventory = read_inventory("cannot list the devices")
    with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
        devices = list(threads.map(_survey, inventory.entries.values()))
    if as_json:
        printing.print_json({"file": str(inventory.path), "devices": devices})
    else:
        header = ("name", "tags", "cpu", "state")
        printing.print_table(header, [list(map(printable, _row(device))) for device in devices], left=len(header))


def _survey(entry: "Entry") -> dict[str, Any]:
    from boardrun.links.endpoint import Caller
    from boardrun.transport.connecting import ask

    fields = {"name": entry.name, "address": entry.address.text, "tags": entry.tags}
    try:
        info = ask(entry.address, Caller())
    except Exception as error:
        return fields | {"state": "unreachable", "error": explain(error)[1], "info": None}
    return fields | {"state": "busy" if info.holder else "free", "error": None, "info": info.as_json()}


def _row(device: dict[str, Any]) -> tuple[str, ...]:
    info, state = device["info"], device["state"]
    if state == "busy":
        since = datetime.datetime.now() - datetime.timedelta(seconds=info["held_seconds"])
        state += f": {info['holder']}, since {since:%a %H:%M:%S}, {info['waiting']} waiting"
    elif state == "unreachable":
        state += f": {' '.join(device['error'].split())}"
    return device["name"], " ".join(device["tags"]), info["cpu"] if info else "", state
