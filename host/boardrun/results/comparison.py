"""What changed between two sets of results."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from boardrun.results.benchmark import Benchmark
from boardrun.results.intervals import median_ratio, ratio_interval
from boardrun.results.results_file import Case

Verdict = Literal[
    "broken",
    "regression",
    "improvement",
    "within threshold",
    "no clear change",
    "no verdict",
    "refused",
    "removed",
    "added",
]
# A governor's choice of clock wavers by about this share.
_CLOCK_TOLERANCE = 0.02
_LAYERS_SHOWN = 5


@dataclass(frozen=True)
class Comparison:
    """One case, before and after. This is also what `compare --json` prints, so fields are only added."""

    name: str
    function: str
    device: str
    verdict: Verdict
    metric: Literal["cycles", "usecs"] | None = None
    cycle_source: str | None = None
    cycle_scope: str | None = None
    old: float | None = None
    new: float | None = None
    change_percent: float | None = None
    interval_percent: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()
    """Why there is no verdict or a refusal, and the conditions that changed."""


def compare_cases(old: Sequence[Case], new: Sequence[Case], threshold: float) -> list[Comparison]:
    """One for each case on either side. `threshold` is in percent.

    A case whose counts do not compare has the verdict "refused" and no figures, and the others still get theirs.
    """
    before, after = ({case.key: case for case in cases} for cases in (old, new))
    comparisons = []
    for key in before | after:
        if key not in after:
            comparisons.append(Comparison(*key, "removed", notes=_failure("old", before[key])))
        elif key not in before:
            comparisons.append(Comparison(*key, "added", notes=_failure("new", after[key])))
        else:
            comparisons.append(_compare(before[key], after[key], threshold))
    return comparisons


def _failure(side: str, case: Case) -> tuple[str, ...]:
    if case.status == "passed":
        return () if case.benchmark else (f"the {side} case has no samples",)
    outcome = "failed" if case.status == "failed" else "ended in an error"
    return (f"the {side} case {outcome}" + (f": {case.message}" if case.message else ""),)


def _compare(old: Case, new: Case, threshold: float) -> Comparison:
    failures = _failure("old", old) + _failure("new", new)
    if failures or not (old.benchmark and new.benchmark):
        is_broken = old.status == "passed" != new.status
        return Comparison(*old.key, "broken" if is_broken else "no verdict", notes=failures)
    if obstacles := _differences(_must_agree(old.benchmark), _must_agree(new.benchmark)):
        return Comparison(*old.key, "refused", notes=obstacles)
    changed = _differences(_may_differ(old.benchmark, old.ran_on), _may_differ(new.benchmark, new.ran_on))
    comparison = _judge(Comparison(*old.key, "no verdict"), old.benchmark, new.benchmark, threshold)
    warnings = [
        f"the {side} run warned: {warning}"
        for side, benchmark in (("old", old.benchmark), ("new", new.benchmark))
        for warning in benchmark.warnings
    ]
    grown = _grown_layers(old.benchmark, new.benchmark) if comparison.verdict == "regression" else []
    others = (
        note for find in (_defaults_change, _size_change, _clock_change) for note in find(old.benchmark, new.benchmark)
    )
    return replace(comparison, notes=(*comparison.notes, *grown, *changed, *others, *warnings))


def _grown_layers(old: Benchmark, new: Benchmark) -> list[str]:
    before, after = old.layer_cycles, new.layer_cycles if old.layer_cycles else {}
    growth = {name: cycles - before.get(name, 0) for name, cycles in after.items() if cycles > before.get(name, 0)}
    names = sorted(growth, key=lambda name: -growth[name])
    notes = [
        f"layer {name} grew from {before[name]:,} to {after[name]:,} cycles"
        if name in before
        else f"layer {name} is new, or no longer fused, with {after[name]:,} cycles"
        for name in names[:_LAYERS_SHOWN]
    ]
    rest = names[_LAYERS_SHOWN:]
    return notes + [f"{len(rest)} more layers grew, by {sum(growth[name] for name in rest):,} cycles"] * bool(rest)


def _defaults_change(old: Benchmark, new: Benchmark) -> list[str]:
    before, after = old.conditions, new.conditions
    are_ours = before.compile_flags is not None and after.compile_flags is not None
    if are_ours and before.defaults_version != after.defaults_version and before.module_sha256 != after.module_sha256:
        return ["boardrun's defaults for compiling changed between these results; renew the baseline"]
    return []


def _size_change(old: Benchmark, new: Benchmark) -> list[str]:
    if not (old.footprint and new.footprint):
        return []
    before, after = asdict(old.footprint), asdict(new.footprint)
    sizes = ((name, *("dynamic" if x[name] is None else f"{x[name]:,}" for x in (before, after))) for name in before)
    return [f"footprint: {name} changed from {first} to {second}" for name, first, second in sizes if first != second]


def _judge(case: Comparison, old: Benchmark, new: Benchmark, threshold: float) -> Comparison:
    case = replace(case, metric="cycles", cycle_source=old.cycle_source, cycle_scope=old.cycle_scope)
    before: Sequence[float] = [sample.cycles for sample in old.samples if sample.cycles is not None]
    after: Sequence[float] = [sample.cycles for sample in new.samples if sample.cycles is not None]
    if not (before and after):
        if before or after:
            return replace(case, metric=None, notes=("only one side has cycles",))
        if old.conditions.emulated or new.conditions.emulated:
            return replace(case, metric=None, notes=("there are no cycles, and an emulator's times do not compare",))
        case = replace(case, metric="usecs")
        before, after = ([sample.usecs for sample in side.samples] for side in (old, new))

    change = _percent(median_ratio(before, after))
    case = replace(case, old=statistics.median(before), new=statistics.median(after), change_percent=change)
    interval = ratio_interval(before, after, exact=old.is_exact)
    if interval is None:
        single = min(len(before), len(after)) == 1
        reason = "a single sample cannot show its noise; measure more runs" if single else "some counts are zero"
        return replace(case, notes=(reason,))
    low, high = map(_percent, interval)
    return replace(case, interval_percent=(low, high), verdict=_verdict(change, low, high, threshold))


def _percent(ratio: float) -> float:
    return round(100 * (ratio - 1), 10)  # so that 100 to 102 is not past a threshold of 2


def _verdict(change: float, low: float, high: float, threshold: float) -> Verdict:
    if abs(change) > threshold and (low > 0 or high < 0):
        return "regression" if change > 0 else "improvement"
    # Noise that could hide a change past the threshold must not read as the absence of one.
    return "within threshold" if low > 0 or high < 0 or max(-low, high) <= threshold else "no clear change"


def _must_agree(benchmark: Benchmark) -> dict[str, object]:
    return {
        "cycle_source": benchmark.cycle_source,
        "cycle_scope": benchmark.cycle_scope,
        **{name: getattr(benchmark.conditions, name) for name in ("arch", "cpu", "vector_bits")},
        "features": frozenset(benchmark.conditions.features),
    }


def _may_differ(benchmark: Benchmark, ran_on: str) -> dict[str, object]:
    conditions = benchmark.conditions
    names = ("compile_flags", "inputs", "threads", "cpus", "cold", "cooldown", "engine")
    return {
        "module": conditions.module_sha256[:12],
        **{name: getattr(conditions, name) for name in names},
        **{f"version of {name}": version for name, version in conditions.versions.items()},
        "governor": conditions.before.governor,
        "ran_on": ran_on,
    }


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> tuple[str, ...]:
    notes = []
    for name in {**old, **new}:
        before, after = old.get(name), new.get(name)
        if before == after:
            continue
        if name in ("features", "compile_flags") and (edits := _edits(before, after)):
            notes.append(f"{name} changed: {edits}")
        else:
            notes.append(f"{name} changed from {_show(before)} to {_show(after)}")
    return tuple(notes)


def _edits(before: object, after: object) -> str:
    """These lists are long, and differ in a few places."""
    if not (isinstance(before, tuple | frozenset) and isinstance(after, tuple | frozenset)):
        return ""
    edits = (("removed", set(before) - set(after)), ("added", set(after) - set(before)))
    return "; ".join(f"{verb} {' '.join(sorted(items))}" for verb, items in edits if items)


def _show(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(str, value))})"
    return "unknown" if value is None or value == "" else str(value)


def _clock_change(old: Benchmark, new: Benchmark) -> tuple[str, ...]:
    # Before a run, a core may still be at its idle clock.
    before, after = (side.conditions.after.hertz or side.conditions.before.hertz for side in (old, new))
    if before and after and abs(after / before - 1) > _CLOCK_TOLERANCE:
        return (f"frequency changed from {before / 1e6:,.0f} MHz to {after / 1e6:,.0f} MHz",)
    return ()
