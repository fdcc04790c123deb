"""The counts of the calls that one test makes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from boardrun.client.measurements import Origin
from boardrun.results.benchmark import Benchmark, Sample, sample_quantile
from boardrun.results.result import Result


@dataclass(frozen=True)
class _Series:
    labels: dict[str, str]
    samples: list[Sample] = field(default_factory=list)


class CallCounts:
    """Calls share a row only if module, function, source and scope agree. Each benchmark has its own."""

    def __init__(self) -> None:
        self._series: dict[object, _Series] = {}

    def add(self, origin: Origin, function: str, inputs: Sequence[str], measured: Result | Benchmark) -> None:
        labels = {
            "model": origin.file_name,
            "function": function,
            "inputs": ", ".join(inputs),
            "cycle_source": measured.cycle_source,
            "cycle_scope": measured.cycle_scope,
        }
        if isinstance(measured, Benchmark):
            labels |= {"kind": "benchmark", "warnings": "; ".join(measured.warnings)}
            self._series[object()] = _Series(labels, list(measured.samples))
        else:
            key = origin.module_sha256, origin.threads, *labels.values()
            series = self._series.setdefault(key, _Series(labels | {"kind": "run"}))
            series.samples.append(Sample(measured.cycles, measured.instructions, measured.usecs))

    def rows(self) -> Iterator[dict[str, object]]:
        """Medians. What was not counted is left out."""
        for series in list(self._series.values()):
            median = sample_quantile(series.samples, 0.5)
            figures = {"cycles": median.cycles, "instructions": median.instructions, "usecs": median.usecs}
            row = {**series.labels, "calls": len(series.samples), **figures}
            yield {name: value for name, value in row.items() if value not in (None, "")}
