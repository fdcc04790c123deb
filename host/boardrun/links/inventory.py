"""boardrun.toml, which gives devices names and tags."""

import os
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import platformdirs
import pydantic

from boardrun.links.address import Address, parse_address
from boardrun.util.config_files import Section, quote, read_document
from boardrun_proto.errors import InputError

_FILE_NAME = "boardrun.toml"


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _name(text: str) -> str:
    if not parse_address(text or "local").is_name or not text.isprintable():
        raise ValueError(f'expected a name with no ":" or "?", other than "local", got {quote(text)}')
    return _plain(text)


def _address(text: str) -> str:
    try:
        address = parse_address(text)
    except InputError as error:
        raise ValueError(str(error)) from None
    if not text.strip() or address.needs_inventory:
        raise ValueError(f"expected an address such as ssh://pi@rpi5, got {quote(text)}")
    return text


def _command(words: object) -> object:
    if not (isinstance(words, list) and words and words[0] and "\0" not in "".join(map(str, words))):
        raise ValueError(f'expected a command as a list of words, such as ["./power", "cycle"], got {quote(words)}')
    return words


class _Device(Section):
    address: Annotated[str, pydantic.AfterValidator(_address)]
    tags: list[Annotated[str, pydantic.AfterValidator(_plain)]] = []
    recover: Annotated[list[str], pydantic.BeforeValidator(_command)] = []


class _InventoryFile(Section):
    devices: dict[Annotated[str, pydantic.AfterValidator(_name)], _Device] = {}


@dataclass(frozen=True)
class Entry:
    name: str
    address: Address
    tags: tuple[str, ...] = ()
    recover: tuple[str, ...] = ()  # a command for this host, to be run in `folder`
    folder: Path | None = None

    @property
    def identity(self) -> str:
        """The same for two entries of one board. Options make another emulator, but only another way to a board."""
        address = self.address
        is_reached = address.traits.is_remote and not {"engine", "tools"} & address.options.keys()
        return f"{address.scheme}://{address.target}" if is_reached else address.text


@dataclass(frozen=True)
class Inventory:
    path: Path
    entries: Mapping[str, Entry]

    def select(self, wanted: Address) -> list[Entry]:
        """The entry of a name, or those with a tag."""
        if wanted.is_name:
            found = [entry for name, entry in self.entries.items() if name == _plain(wanted.text)]
            known = list(self.entries)
        else:
            wanted.check_options([])
            found = [entry for entry in self.entries.values() if _plain(wanted.target) in entry.tags]
            known = sorted({f"tag:{tag}" for entry in self.entries.values() for tag in entry.tags})
        if not found:
            raise InputError(f"unknown device {wanted.text!r}; {self.path} has {', '.join(known) or 'no such entries'}")
        return found


def read_inventory(purpose: str) -> Inventory:
    """The nearest file in the working folder or above it, else the one in the user's config folder."""
    here, config = Path.cwd(), platformdirs.user_config_path("boardrun")
    path = next((path for folder in (here, *here.parents, config) if os.path.isfile(path := folder / _FILE_NAME)), None)
    if path is None:
        raise InputError(f"{purpose}: there is no {_FILE_NAME} in the working folder, above it, or in {config}")
    devices, folder = read_document(path, _InventoryFile, "inventory").devices, path.parent
    entries = (
        Entry(name, anchored(parse_address(device.address), folder), tuple(device.tags), tuple(device.recover), folder)
        for name, device in devices.items()
    )
    return Inventory(path, {entry.name: entry for entry in entries})


def anchored(address: Address, folder: Path) -> Address:
    """An address from a file, whose relative paths start at that file's folder."""
    paths = {name: value for name, value in address.options.items() if name in address.traits.path_options and value}
    absolute = {name: str(folder / os.path.expanduser(value)) for name, value in paths.items()}
    return replace(address, options={**address.options, **absolute})
