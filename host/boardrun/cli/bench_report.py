"""What `boardrun bench` prints. It draws in ASCII, which every terminal has."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from boardrun.cli import printing
from boardrun_proto.text import format_bytes

if TYPE_CHECKING:
    from boardrun.results.benchmark import Benchmark, Sample
    from boardrun.results.results_file import Case

_HEADER = ("device", "source", "scope", "unit", "median", "p90", "p99", "spread", "runs", "median usecs")
_BINS = 8
_BAR_WIDTH = 30
# Samples further than this many interquartile ranges from the quartiles get a row of their own.
_FENCE = 3


def print_report(cases: Sequence["Case"]) -> None:
    click.echo(f"{cases[0].name}: {cases[0].function}")
    printing.print_table(_HEADER, map(_row, cases), left=4)
    for case in cases:
        if case.benchmark:
            click.echo(f"\n{case.device}")
            for line in histogram(*_series(case.benchmark)):
                click.echo(line)
            printing.print_rows(_details(case.benchmark))


def _row(case: "Case") -> list[str]:
    benchmark = case.benchmark
    if not benchmark:
        return [case.device, case.status, *["-"] * (len(_HEADER) - 2)]
    counted, emulated = benchmark.median.cycles is not None, benchmark.conditions.emulated
    figures = [
        printing.format_cycles(sample.cycles, benchmark.cycle_source) if counted else f"{sample.usecs:,.1f}"
        for sample in (benchmark.median, benchmark.p90, benchmark.p99)
    ]
    return [
        case.device,
        benchmark.cycle_source,
        benchmark.cycle_scope,
        "cycles" if counted else "emulator's usecs" if emulated else "usecs",
        *figures,
        f"{benchmark.spread:.1%}",
        f"{len(benchmark.samples):,}",
        "-" if emulated else f"{benchmark.median.usecs:,.1f}",
    ]


def _series(benchmark: "Benchmark") -> tuple[Sequence[float], Callable[[float], str]]:
    if cycles := [sample.cycles for sample in benchmark.samples if sample.cycles is not None]:
        return cycles, lambda value: printing.format_cycles(value, benchmark.cycle_source)
    return [sample.usecs for sample in benchmark.samples], lambda value: f"{value:,.1f}"


def histogram(values: Sequence[float], show: Callable[[float], str]) -> list[str]:
    """A line for each bin, which its lower edge names. One slow call must not squeeze the others into one bin."""
    from boardrun.results.benchmark import quantile

    ordered = sorted(values)
    first, third = quantile(ordered, 0.25), quantile(ordered, 0.75)
    reach = _FENCE * (third - first)
    usual = [value for value in ordered if first - reach <= value <= third + reach]
    low, high = usual[0], usual[-1]
    bins = min(_BINS, len(set(usual)))
    width = (high - low) / bins
    counts = Counter(min(int((value - low) / width), bins - 1) if width else 0 for value in usual)
    rows = [(show(low + index * width), counts[index]) for index in range(bins)]
    if below := sum(value < low for value in ordered):
        rows.insert(0, (f"< {show(low)}", below))
    if above := sum(value > high for value in ordered):
        rows.append((f"> {show(high)}", above))
    most, margin = max(count for _, count in rows), max(len(label) for label, _ in rows)
    return [f"  {label:>{margin}} |{'#' * -(-count * _BAR_WIDTH // most)} {count:,}" for label, count in rows]


def _margin(benchmark: "Benchmark") -> str:
    from boardrun.results.condensed import condensed

    if benchmark.is_exact:
        return ""
    cost = condensed(benchmark).cost
    return f"{cost.margin_percent:.1f}% of the median" if cost.bounds else "unknown, from so few runs"


def _details(benchmark: "Benchmark") -> list[tuple[str, str]]:
    def time(usecs: float | None, source: str = benchmark.cycle_source) -> str:
        return (
            "" if usecs is None else printing.explain_time(f"{usecs:,.1f} usecs", source, benchmark.conditions.emulated)
        )

    def cost(sample: "Sample") -> str:
        if sample.cycles is None:
            return time(sample.usecs)
        cycles = f"{printing.format_cycles(sample.cycles, benchmark.cycle_source)} cycles"
        return cycles if benchmark.conditions.emulated else f"{cycles}, {time(sample.usecs)}"

    memory, ratio = benchmark.peak_memory_bytes, benchmark.instructions_per_cycle
    events = benchmark.median.events.items()
    return [
        ("inputs", ", ".join(benchmark.conditions.inputs)),
        ("loads", f"{len(benchmark.loads)} fresh ones" if benchmark.loads[1:] else ""),
        ("margin", _margin(benchmark)),
        ("load time", time(benchmark.load_usecs, source="")),
        ("first call", time(benchmark.first_call_usecs)),
        ("peak memory", "" if memory is None else format_bytes(memory)),
        ("empty call", cost(benchmark.empty_call) if benchmark.empty_call else ""),
        ("IPC", "" if ratio is None else f"{ratio:.2f} instructions per cycle"),
        *((name, "not counted" if count is None else f"{count:,} (median)") for name, count in events),
        ("cycles", printing.describe_counting(benchmark.cycle_source, benchmark.cycle_scope)),
        ("", benchmark.cycle_note),
    ]
