"""Every model and variant of `bench` on one device."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from boardrun.client.compiling import compile_for
from boardrun.client.device import Device
from boardrun.client.load_options import LoadOptions
from boardrun.client.model import loaded_of, with_layers
from boardrun.compiler.compiled_model import CompiledModel
from boardrun.compiler.options import CompileOptions
from boardrun.results.benchmark import Benchmark
from boardrun.results.case import CaseKey
from boardrun.transport.device_info import DeviceInfo, has_exact_counts, kind_of
from boardrun.util.notices import notices_about
from boardrun.workflows.fresh_loads import Contender, benchmark_in_turns
from boardrun.workflows.measured_call import MeasuredCall
from boardrun.workflows.opening import load_on


@dataclass(frozen=True)
class BenchPlan:
    """What is the same on every device."""

    models: Mapping[str, Path | CompiledModel]
    variants: Mapping[str, CompileOptions]
    call: MeasuredCall
    loading: LoadOptions
    runs: int | None
    max_seconds: float | None
    threshold: float | None
    options: Mapping[str, Any]  # the other keywords of `Model.benchmark`
    records_layers: bool

    @property
    def has_one_row(self) -> bool:
        return len(self.models) == len(self.variants) == 1


@dataclass
class Measurement:
    """One variant of one model on one device. In the end it has a benchmark or an error."""

    key: CaseKey
    benchmark: Benchmark | None = None
    error: Exception | None = None
    seconds: float = 0.0
    # By the kind of device, since a tag may lead to several.
    modules: dict[object, CompiledModel | Exception] = field(default_factory=dict)

    @property
    def compile_error(self) -> Exception | None:
        return next((each for each in self.modules.copy().values() if isinstance(each, Exception)), None)


class DeviceRun:
    """A measurement that fails keeps its error, and the others go on."""

    def __init__(self, plan: BenchPlan, address: str) -> None:
        self._plan = plan
        self.measurements = [
            Measurement(CaseKey(name, "", address, variant)) for name in plan.models for variant in plan.variants
        ]

    def compile(self, info: DeviceInfo) -> None:
        """Compiles whatever has not been tried for this kind of device. It raises only if nothing compiles.

        Each board of a tag may call it from a thread of its own, even while another board is being measured.
        """
        kind = kind_of(info)
        for each in self.measurements:
            if kind in each.modules:
                continue
            model = self._plan.models[each.key.name]
            options = self._plan.variants[each.key.variant]
            started = time.monotonic()
            try:
                with notices_about(self._title(each)):
                    each.modules[kind] = compile_for(model, info, options, self._plan.call.planned)
            except Exception as error:
                each.modules[kind] = error
            each.seconds += time.monotonic() - started
        outcomes = [each.modules[kind] for each in self.measurements]
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        if len(errors) == len(outcomes):  # so there is nothing to queue for
            raise errors[0]

    def measure(self, device: Device) -> None:
        self.compile(device.info)
        for name in self._plan.models:
            variants = [each for each in self.measurements if each.key.name == name]
            # Exact counts cannot drift, so they need only one model on the device at a time.
            groups = [[each] for each in variants] if has_exact_counts(device.info) else [variants]
            for group in groups:
                started = time.monotonic()
                self._measure_together(device, group)
                for each in group:
                    each.seconds += (time.monotonic() - started) / len(group)

    def _measure_together(self, device: Device, group: Sequence[Measurement]) -> None:
        plan = self._plan
        with ExitStack() as owned:
            loaded: list[tuple[Measurement, Contender]] = []
            for each in group:
                try:
                    loaded.append((each, self._load(device, each, owned)))
                except Exception as error:
                    each.error = error
            if not loaded:
                return
            contenders = [contender for _, contender in loaded]
            outcomes = benchmark_in_turns(contenders, plan.runs, plan.max_seconds, plan.threshold)
            for (each, contender), outcome in zip(loaded, outcomes, strict=True):
                if isinstance(outcome, Exception):
                    each.error = outcome
                    continue
                try:
                    each.benchmark = _with_layers(outcome, contender) if plan.records_layers else outcome
                except Exception as error:
                    each.error = error

    def _load(self, device: Device, measurement: Measurement, owned: ExitStack) -> Contender:
        plan = self._plan
        compiled = measurement.modules[kind_of(device.info)]
        if isinstance(compiled, Exception):
            raise compiled
        title = self._title(measurement)
        with notices_about(title):
            model = owned.enter_context(load_on(device, compiled, plan.loading))
        function = model.signature(plan.call.function).name
        dims = plan.variants[measurement.key.variant].dims
        return Contender(model, plan.call.arrays(model), {**plan.options, "function": function, "dims": dims}, title)

    def _title(self, measurement: Measurement) -> str | None:
        return None if self._plan.has_one_row else str(measurement.key)


def _with_layers(benchmark: Benchmark, contender: Contender) -> Benchmark:
    model = contender.model
    inputs = contender.inputs or loaded_of(model).seeded_inputs(benchmark.function, contender.options["dims"])
    return with_layers(benchmark, model, inputs, contender.options["timeout"])
