"""Sends outputs where the values of iree-run-module's --output say."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from boardrun.output_files import OutputFiles, check_writable
from boardrun.tensors.arrays import Array, type_of
from boardrun.tensors.formats import format_of
from boardrun.tensors.reading import named_path
from boardrun.tensors.text import quoted
from boardrun_proto.errors import InputError
from boardrun_proto.signature import Signature


@dataclass(frozen=True)
class Destination:
    """Where one output goes. The default is nowhere."""

    printed: bool = False
    path: Path | None = None
    append: bool = False


def parse_destinations(specs: Sequence[str], signature: Signature) -> list[Destination]:
    """One for each output. Refuses what it can already tell would fail after the run."""
    if len(specs) != len(signature.outputs):
        raise InputError(
            f"expected one --output for each of the {len(signature.outputs)} outputs of {signature.name}, "
            f"got {len(specs)}; an empty --output= drops one"
        )
    destinations: list[Destination] = []
    written: set[str] = set()
    for index, (spec, argument) in enumerate(zip(specs, signature.outputs, strict=True)):
        try:
            destinations.append(_parse(spec.strip(), argument.dtype, written))
        except InputError as error:
            raise InputError(f'output {index} ("{argument.name}") of {signature.name}: {error}') from None
    return destinations


def _parse(spec: str, dtype: str | None, written: set[str]) -> Destination:
    if spec in ("", "-"):
        return Destination(printed=spec == "-")
    if not spec.startswith(("@", "+")):
        raise InputError(f"expected @FILE, +FILE, - or nothing, got {quoted(spec)}")
    path, append = named_path(spec), spec.startswith("+")
    _check_format(path, dtype)
    check_writable(path)
    if os.path.realpath(path) in written and not append:
        raise InputError(f"an earlier output goes to {path} too, and would be lost; append with +{path}")
    written.add(os.path.realpath(path))
    return Destination(path=path, append=append)


def _check_format(path: Path, dtype: str | None) -> None:
    format_ = format_of(path)
    if dtype and not format_.holds(dtype):
        raise InputError(
            f"a {path.suffix} file cannot record {dtype}; write raw bytes with @{path.with_suffix('.bin')}"
        )


def write_outputs(destinations: Sequence[Destination], outputs: Sequence[Array]) -> None:
    """Writes every file among `destinations`, or leaves them all as they were."""
    with OutputFiles() as files:
        for destination, output in zip(destinations, outputs, strict=True):
            if destination.path:
                _check_format(destination.path, type_of(output).dtype)
                with files.open(destination.path, append=destination.append) as file:
                    format_of(destination.path).write(file, output)
