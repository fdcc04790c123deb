"""What the commands print: results on standard output, and notices on standard error."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from boardrun.results.formatting import describe_counting as describe_counting
from boardrun.results.formatting import describe_time as describe_time
from boardrun.results.formatting import format_cycles as format_cycles
from boardrun.results.result import TRUE_SOURCES
from boardrun.results.tables import Block, Fields, Table, as_text
from boardrun_proto.text import printable

if TYPE_CHECKING:
    from boardrun.results.layers import LayerCost
    from boardrun.results.result import Kernel, Result

    Part = Kernel | LayerCost

_LONGEST_NAME = 40


def warn(message: str) -> None:
    click.echo(f"warning: {message}", err=True)


def show(*blocks: Block, to_stderr: bool = False) -> None:
    if text := as_text(blocks):
        click.echo(text, err=to_stderr)


def print_rows(rows: Iterable[tuple[str, str]], *, to_stderr: bool = False) -> None:
    """Prints labels and values in two columns, leaving out the empty values."""
    show(Fields(list(rows)), to_stderr=to_stderr)


def count_rows(result: "Result") -> list[tuple[str, str]]:
    cycles = describe_counting(result.cycle_source, result.cycle_scope)
    if result.cycles is not None:
        cycles = f"{format_cycles(result.cycles, result.cycle_source)} ({cycles})"
    return [
        ("cycles", cycles),
        ("", result.cycle_note),
        ("instructions", "" if result.instructions is None else f"{result.instructions:,}"),
        ("usecs", explain_time(f"{result.usecs:,.1f}", result.cycle_source, result.cycle_source == "emulated")),
    ]


def explain_time(text: str, cycle_source: str, is_emulated: bool) -> str:
    return f"{text} ({meaning})" if (meaning := describe_time(cycle_source, is_emulated)) else text


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text, and the rest numbers."""
    show(Table(header, list(rows), text_columns=left))


def print_kernels(kernels: Sequence["Kernel"], cycle_source: str) -> None:
    header, cells = _cost_columns(kernels, cycle_source)
    rows = [(k.name, f"{k.launches:,}", *cells(k), ", ".join(map(short_name, k.layers))) for k in kernels]
    title = "layers" if any(k.layers for k in kernels) else ""
    show(Table(("kernel", "launches", *header, title), rows, note_columns=1))


def print_layers(layers: Sequence["LayerCost"], cycle_source: str) -> None:
    def row(layer: "LayerCost") -> tuple[str, ...]:
        fused = f" (+{len(layer.layers) - 1} fused)" if layer.layers[1:] and layer.name in layer.layers else ""
        per_mac = layer.cycles_per_mac if is_counted else layer.macs and 1e3 * layer.usecs / layer.macs
        return (
            *(short_name(layer.name) + fused, printable(layer.operator), *cells(layer)),
            *((f"{layer.macs:,}", f"{per_mac:.3g}") if per_mac else ("-", "-")),
        )

    is_counted = all(layer.cycles is not None for layer in layers)
    costs, cells = _cost_columns(layers, cycle_source)
    header = ("layer", "operator", *costs, "MACs", "cycles/MAC" if is_counted else "ns/MAC")
    print_table(header, map(row, layers), left=2)


def _cost_columns(parts: Sequence["Part"], cycle_source: str) -> tuple[list[str], Callable[["Part"], list[str]]]:
    """Their header, and a function that gives the cells of one part."""

    def cells(part: "Part") -> list[str]:
        ratio = f"{part.cycles / part.instructions:.2f}" if part.cycles and part.instructions else "-"
        cycles = format_cycles(part.cycles, cycle_source)
        return [f"{part.share:.1%}", cycles, *([ratio] if has_ratio else []), f"{part.usecs:,.1f}"]

    has_ratio = cycle_source in TRUE_SOURCES and any(part.instructions for part in parts)
    return ["share", "cycles", *(["cycles/instruction"] if has_ratio else []), "usecs"], cells


def short_name(layer: str) -> str:
    """TFLite joins the names of all that it has fused, often to hundreds of letters. The first tells them apart."""
    first, more, _ = printable(layer).partition(";")
    if len(layer) <= _LONGEST_NAME:
        return printable(layer)
    return f"{first};..." if more else first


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
