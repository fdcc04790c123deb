"""What the commands print: results on standard output, and notices on standard error."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from boardrun.results.formatting import describe_counting as describe_counting
from boardrun.results.formatting import format_cycles as format_cycles
from boardrun.results.result import Kernel, kernel_table
from boardrun.results.result import count_rows as count_rows
from boardrun.results.tables import Block, Fields, as_text


def show(*blocks: Block, to_stderr: bool = False) -> None:
    if text := as_text(blocks):
        click.echo(text, err=to_stderr)


def print_rows(rows: Iterable[tuple[str, str]], *, to_stderr: bool = False) -> None:
    """Prints labels and values in two columns, leaving out the empty values."""
    show(Fields(list(rows)), to_stderr=to_stderr)


def print_kernels(kernels: Sequence[Kernel], cycle_source: str) -> None:
    show(kernel_table(kernels, cycle_source))


def print_json(fields: Mapping[str, Any]) -> None:
    click.echo(json.dumps(_within_json(fields), allow_nan=False))


def _within_json(value: Any) -> Any:
    """JSON has no NaN or infinity, which become strings, and no complex number, which becomes a pair."""
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, complex):
        return _within_json([value.real, value.imag])
    if isinstance(value, list | tuple):
        return [_within_json(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _within_json(item) for key, item in value.items()}
    return value
