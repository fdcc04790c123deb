"""Works out which files the running command reads, so that none of its outputs can replace one."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from boardrun.util import output_files
from boardrun.util.file_kinds import FileKind
from boardrun_proto.errors import InputError


def check_output(path: Path | None, kind: FileKind) -> None:
    """Raises InputError unless the running command may write a file of this kind at `path`, if one was given."""
    if path is not None:
        output_files.check_output(path, kind, files_read())


def files_read() -> list[Path]:
    """Returns every file that the running command's arguments name for reading, directly or through another file."""
    from boardrun.tensors.reading import named_files
    from boardrun.workflows.files_read import model_files_for

    context = click.get_current_context()
    given = context.params
    files = [*_existing_paths(context), *_device_files(given)]
    for tensor in (*given.get("inputs", ()), *given.get("expected_outputs", ())):
        with suppress(InputError):  # the command reports a bad tensor itself, with more to say about it
            files += named_files([tensor])
    for name in filter(None, (given.get("data"), given.get("labels"))):
        with suppress(InputError):
            files += filter(Path.exists, named_files([f"@{name}"]))
    if model := given.get("model_path"):
        files += model_files_for(model, given)
    return files


def _existing_paths(context: click.Context) -> Iterator[Path]:
    """Yields the values of the arguments that must exist, which are those that are read."""
    for parameter in context.command.params:
        if isinstance(parameter.type, click.Path) and parameter.type.exists:
            value = context.params.get(str(parameter.name))
            if isinstance(value, tuple):
                yield from value
            elif value is not None:
                yield value


def _device_files(given: Mapping[str, Any]) -> Iterator[Path]:
    """Yields the tokens, keys, certificates and inventory through which the command's devices are reached."""
    from boardrun.workflows.files_read import device_files

    if "address" in given or "addresses" in given:
        yield from device_files(given.get("addresses") or [given.get("address")])
