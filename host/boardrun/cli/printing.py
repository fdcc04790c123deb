"""What the commands print: results on standard output, and notices on standard error."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from boardrun.results.formatting import describe_counting as describe_counting
from boardrun.results.formatting import format_cycles as format_cycles

if TYPE_CHECKING:
    from boardrun.results.result import Kernel, Result


def warn(message: str) -> None:
    click.echo(f"warning: {message}", err=True)


def print_rows(rows: Iterable[tuple[str, str]], *, to_stderr: bool = False) -> None:
    """Prints labels and values in two columns, leaving out the empty values."""
    for label, value in rows:
        if value:
            click.echo(f"{label:<13} {value}", err=to_stderr)


def count_rows(result: "Result") -> list[tuple[str, str]]:
    cycles = describe_counting(result.cycle_source, result.cycle_scope)
    if result.cycles is not None:
        cycles = f"{format_cycles(result.cycles, result.cycle_source)} ({cycles})"
    emulated = " (the emulator's time)" if result.cycle_source == "emulated" else ""
    return [
        ("cycles", cycles),
        ("", result.cycle_note),
        ("instructions", "" if result.instructions is None else f"{result.instructions:,}"),
        ("usecs", f"{result.usecs:,.1f}{emulated}"),
    ]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text, and the rest numbers."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        click.echo("  ".join(c.ljust(w) if i < left else c.rjust(w) for i, (c, w) in enumerate(cells)).rstrip())


def print_kernels(kernels: Sequence["Kernel"], cycle_source: str) -> None:
    rows = [
        (k.name, f"{k.launches:,}", f"{k.share:.1%}", format_cycles(k.cycles, cycle_source), f"{k.usecs:,.1f}")
        for k in kernels
    ]
    print_table(("kernel", "launches", "share", "cycles", "usecs"), rows)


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
