"""What the commands print: results on standard output, and notices on standard error."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import click

from boardrun.results.formatting import describe_counting as describe_counting
from boardrun.results.formatting import format_cycles as format_cycles
from boardrun_proto.text import printable

if TYPE_CHECKING:
    from boardrun.results.layers import LayerCost
    from boardrun.results.result import Kernel, Result

_LONGEST_NAME = 40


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


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1, notes: Sequence[str] = ()) -> None:
    """The first `left` columns are text, and the rest numbers. `notes` end the lines, starting with the header."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line, note in zip_longest(lines, notes, fillvalue=""):
        cells = (c.ljust(w) if i < left else c.rjust(w) for i, (c, w) in enumerate(zip(line, widths, strict=True)))
        click.echo("  ".join([*cells, str(note)]).rstrip())


def print_kernels(kernels: Sequence["Kernel"], cycle_source: str) -> None:
    rows = [
        (k.name, f"{k.launches:,}", f"{k.share:.1%}", format_cycles(k.cycles, cycle_source), f"{k.usecs:,.1f}")
        for k in kernels
    ]
    notes = ["layers" * any(k.layers for k in kernels), *(", ".join(map(short_name, k.layers)) for k in kernels)]
    print_table(("kernel", "launches", "share", "cycles", "usecs"), rows, notes=notes)


def print_layers(layers: Sequence["LayerCost"], cycle_source: str) -> None:
    def row(layer: "LayerCost") -> tuple[str, ...]:
        fused = f" (+{len(layer.layers) - 1} fused)" if layer.layers[1:] and layer.name in layer.layers else ""
        per_mac = layer.cycles_per_mac if is_counted else layer.macs and 1e3 * layer.usecs / layer.macs
        return (
            *(short_name(layer.name) + fused, printable(layer.operator), f"{layer.share:.1%}"),
            *(format_cycles(layer.cycles, cycle_source), f"{layer.usecs:,.1f}"),
            *((f"{layer.macs:,}", f"{per_mac:.3g}") if per_mac else ("-", "-")),
        )

    is_counted = all(layer.cycles is not None for layer in layers)
    header = ("layer", "operator", "share", "cycles", "usecs", "MACs", "cycles/MAC" if is_counted else "ns/MAC")
    print_table(header, map(row, layers), left=2)


def short_name(layer: str) -> str:
    """TFLite joins the names of all that it has fused, often to hundreds of letters. The first tells them apart."""
    first, more, _ = printable(layer).partition(";")
    return first + ";..." * bool(more) if len(layer) > _LONGEST_NAME else printable(layer)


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
