"""One search: compiles candidates on every core of the host, tries each on the device, and keeps the best."""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from boardrun.client.model import Model, loaded_of
from boardrun.results.benchmark import Benchmark
from boardrun.results.verification import describe_failure
from boardrun.tensors.arrays import type_of
from boardrun.transport.device_info import has_exact_counts
from boardrun.util.limits import ToolStoppedError
from boardrun.util.notices import log
from boardrun.verification.verifying import Request
from boardrun.workflows.tuning.candidates import Candidates, Flags, Goal
from boardrun.workflows.tuning.compilations import Compilation
from boardrun.workflows.tuning.trials import DroppedError, Subject, Trials
from boardrun_proto.errors import CrashError, DeadlineError, InputError, ModelError

_POLL_SECONDS = 0.05
_LEAST_GAIN_IN_NOISE = 0.02
_ROUNDS = 6  # of fresh loads, when a winner is measured again
_NEIGHBOURHOODS = 3  # of the best sets. Once these have nothing better, the search ends early.


class WrongDefaultError(Exception):
    """The model is wrong before any flag is tried."""


@dataclass(frozen=True)
class Trial:
    flags: Flags
    cost: float | None = None
    dropped: str = ""  # the reason
    is_best: bool = False  # so far


@dataclass
class Tuning:
    """What a search has found so far. Every figure and flag in it is one that it believes."""

    unit: str = ""  # "cycles", "usecs" or "bytes"
    inputs: Sequence[str] = ()  # their types
    cycle_source: str = ""
    cycle_scope: str = ""
    reference: str | None = None  # the framework that the default agreed with
    before: float = 0
    after: float = 0
    flags: Flags = ()
    trials: list[Trial] = field(default_factory=list)  # the default first
    layer_unit: str = ""  # not every engine profiles in cycles
    layers_before: Mapping[tuple[str, str], float] = field(default_factory=dict)
    layers_after: Mapping[tuple[str, str], float] = field(default_factory=dict)


class Search:
    def __init__(self, subject: Subject, goal: Goal, listen: Callable[[Trial], None]) -> None:
        self._subject, self._goal, self._listen = subject, goal, listen
        self._trials, self.found = Trials(subject), Tuning()
        self._by_module: dict[str, Trial] = {}
        self._is_noisy = self._needs_idle_host = False  # known once the default is loaded

    def run(self, budget_seconds: float, earlier: Flags = ()) -> None:
        """It always measures the default, and an `earlier` winner. No other work starts after the budget."""
        deadline, running = time.monotonic() + budget_seconds, dict[Flags, Compilation]()
        with self._trials, ExitStack() as owned:
            candidates, compile_ = self._try_default(budget_seconds)
            if earlier:
                self._record(self._try_earlier(earlier))
            while time.monotonic() < deadline:
                while len(running) < _host_cores() and (flags := candidates.take(self._ranking())) is not None:
                    running[flags] = owned.enter_context(compile_(flags))
                if not running:
                    return
                for flags, failure in self._await(running, deadline).items():
                    running.pop(flags).close()
                    self._record(Trial(flags, dropped=failure) if failure else self._try(flags))

    def _try_default(self, budget_seconds: float) -> tuple[Candidates, Callable[[Flags], Compilation]]:
        found, trials = self.found, self._trials
        with trials.loaded(()) as (model,):
            loaded, verification = loaded_of(model), trials.start(model)
            if verification.passed is False:
                raise WrongDefaultError(describe_failure(verification))
            if verification.passed is None:
                log.warning("not verified, so candidates are compared only with the default: %s", verification.note)
            info, source = loaded.session.info, loaded.compiled.recipe
            found.reference = verification.reference if verification.passed else None
            found.inputs = [str(type_of(each)) for each in trials.inputs]
            found.cycle_source, found.cycle_scope = info.cycle_source, info.cycle_scope
            found.unit = (
                "bytes" if self._goal == "size" else "usecs" if info.cycle_source == "unavailable" else "cycles"
            )
            if found.unit == "usecs" and info.emulated:
                raise InputError(f"this emulator has no cycles, and its times mean nothing: {info.cycle_note}")
            self._is_noisy = found.unit != "bytes" and not has_exact_counts(info)
            self._needs_idle_host = self._is_noisy and loaded.session.address.is_this_host
            found.before = found.after = self._cost(model, ())
            found.layers_before = found.layers_after = self._layers(model)
        assert source and loaded.compiled.compile_flags
        self._by_module[loaded.compiled.sha256] = default = Trial((), found.before, is_best=True)
        self._record(default)

        def compile_(flags: Flags) -> Compilation:
            own_flags = [*source.flags, *flags]
            arguments = (
                source.path,
                info.target,
                own_flags,
                source.signatures,
                source.sizes.shapes,
                False,
                source.kernels,
                source.compiler,
            )
            return Compilation(arguments, most_seconds=max(60, budget_seconds / 2))

        return Candidates(self._goal, info.target, source.flags, loaded.compiled.compile_flags), compile_

    def _await(self, running: Mapping[Flags, Compilation], deadline: float) -> dict[Flags, str]:
        """Those that have ended, with why each failed. Where they would disturb a measurement, it waits for all."""
        while True:
            ended = {flags: outcome for flags, each in running.items() if (outcome := each.outcome()) is not None}
            if len(ended) == len(running) or (ended and not self._needs_idle_host):
                break
            if time.monotonic() >= deadline:
                break
            time.sleep(_POLL_SECONDS)
        for flags, each in running.items():
            if self._needs_idle_host or ended.get(flags):
                each.close()
        return ended

    def _try(self, flags: Flags) -> Trial:
        try:
            with self._trials.loaded(flags) as (model,):
                if twin := self._by_module.get(digest := model.compiled.sha256):
                    return replace(twin, flags=flags, is_best=False)
                is_same, trial = self._trials.check(model), Trial(flags, self._cost(model, flags))
                assert trial.cost is not None
                self._by_module[digest] = trial
                if trial.cost >= self.found.after * (1 - _LEAST_GAIN_IN_NOISE * self._is_noisy):
                    return trial
                if not is_same:
                    self._verify(model)
                layers = self._layers(model)
            costs = self._measure_again(flags) if self._is_noisy else (self.found.before, trial.cost, True)
        except (DroppedError, ModelError, CrashError, DeadlineError) as error:
            return Trial(flags, dropped=str(error).partition("\n")[0])
        before, after, is_best = costs
        if is_best:
            self.found = replace(self.found, before=before, after=after, flags=flags, layers_after=layers)
        return Trial(flags, after, is_best=is_best)

    def _try_earlier(self, flags: Flags) -> Trial:
        """Unlike a new candidate, these flags are the best so far unless the default clearly beats them."""
        try:
            with self._trials.loaded(flags) as (model,):
                if not self._trials.check(model):
                    self._verify(model)
                digest = model.compiled.sha256
                cost = self._cost(model, flags)
                layers = self._layers(model)
            before = self.found.before
            is_beaten = before < cost
            if self._is_noisy:
                samples = self._sample_in_turns((), flags)
                before = statistics.median(samples[()])
                cost = statistics.median(samples[flags])
                is_beaten = _clearly_beats(samples[()], samples[flags])
        except ToolStoppedError:  # a killed compiler or a full disk says nothing against them
            raise
        except (DroppedError, ModelError, CrashError, DeadlineError) as error:
            return Trial(flags, dropped=str(error).partition("\n")[0])
        trial = Trial(flags, cost, is_best=not is_beaten)
        self._by_module[digest] = trial
        if trial.is_best:
            self.found = replace(self.found, before=before, after=cost, flags=flags, layers_after=layers)
        return trial

    def _verify(self, model: Model) -> None:
        verification = self._trials.verify(model, Request())
        if verification.passed is False:
            raise DroppedError(describe_failure(verification).partition("\n")[0])

    def _measure_again(self, flags: Flags) -> tuple[float, float, bool]:
        """In turns with the default and the best so far. Returns the default's cost, its own, and whether it wins."""
        samples = self._sample_in_turns((), self.found.flags, flags)
        *others, own = samples.values()
        wins = all(_clearly_beats(own, other) for other in others)
        return statistics.median(samples[()]), statistics.median(own), wins

    def _sample_in_turns(self, *candidates: Flags) -> dict[Flags, list[float]]:
        """Returns each candidate's cost in each of several fresh loads."""
        samples = {flags: list[float]() for flags in candidates}
        for _ in range(_ROUNDS):
            with self._trials.loaded(*samples) as models:
                for own, model in zip(samples.values(), models, strict=True):
                    own.append(self._median(self._trials.benchmark(model)))
        return samples

    def _cost(self, model: Model, flags: Flags) -> float:
        if self._goal == "size":
            return self._trials.module_bytes(model, flags)
        return self._median(self._trials.benchmark(model))

    def _median(self, benchmark: Benchmark) -> float:
        median = benchmark.median.usecs if self.found.unit == "usecs" else benchmark.median.cycles
        if median is None:
            raise ModelError(f"its cycles were not counted: {benchmark.cycle_note}")
        return median

    def _layers(self, model: Model) -> Mapping[tuple[str, str], float]:
        try:
            rows = self._trials.profile(model).layers
        except ModelError:  # the device has no profiler
            return {}
        self.found.layer_unit = "usecs" if any(row.cycles is None for row in rows) else "cycles"
        return {(row.name, row.operator): row.usecs if row.cycles is None else row.cycles for row in rows}

    def _ranking(self) -> Sequence[Flags]:
        """One set for each cost, since a flag that changes nothing leads nowhere new."""
        by_cost = {trial.cost: trial.flags for trial in reversed(self.found.trials) if trial.cost is not None}
        others = (by_cost[cost] for cost in sorted(by_cost))
        return list(dict.fromkeys([self.found.flags, *others]))[:_NEIGHBOURHOODS]

    def _record(self, trial: Trial) -> None:
        self.found.trials.append(trial)
        self._listen(trial)


def _clearly_beats(costs: Sequence[float], others: Sequence[float]) -> bool:
    are_apart = max(costs) < min(others)  # with six on each side, chance would give this once in 924 times
    return are_apart and statistics.median(costs) < (1 - _LEAST_GAIN_IN_NOISE) * statistics.median(others)


def _host_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
