"""What changed between two sets of results."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from boardrun.results.benchmark import Benchmark
from boardrun.results.condensed import Condensed, condensed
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
USUAL_THRESHOLD = 2.0
_HIDDEN_PERCENT = 15  # noise that could hide a larger slowdown is too much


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
    too_noisy: bool = False
    """There is no clear change, but the noise could hide a large slowdown."""

    @property
    def is_unjudged(self) -> bool:
        return self.too_noisy or self.verdict == "no verdict"


def compare_cases(old: Sequence[Case], new: Sequence[Case], threshold: float | None) -> list[Comparison]:
    """One for each case on either side. `threshold` is in percent. Without it, a case may have its own.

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
            chosen = next(each for each in (threshold, after[key].threshold, USUAL_THRESHOLD) if each is not None)
            found = _compare(before[key], after[key], chosen)
            if threshold is None and after[key].threshold is not None:
                found = replace(found, notes=(*found.notes, f"its own threshold is {chosen:g}%"))
            comparisons.append(found)
    return comparisons


def strict_faults(
    comparisons: Sequence[Comparison], old: Sequence[Case], new: Sequence[Case]
) -> list[tuple[Comparison, str]]:
    """What keeps the new results from being known to be good, besides a regression or a broken case."""

    def fault(comparison: Comparison) -> str:
        if not (case := after.get((comparison.name, comparison.function, comparison.device))):
            return "is missing"
        if case.status != "passed":
            return "" if case.expect_failure or comparison.verdict == "broken" else "does not pass"
        return "could not be judged" if comparison.is_unjudged and case.key in measured else ""

    after, measured = {case.key: case for case in new}, {case.key for case in (*old, *new) if case.benchmark}
    return [(comparison, found) for comparison in comparisons if (found := fault(comparison))]


def _failure(side: str, case: Case) -> tuple[str, ...]:
    if case.status == "passed":
        return () if case.benchmark else (f"the {side} case has no samples",)
    outcome = "failed" if case.status == "failed" else "ended in an error"
    return (f"the {side} case {outcome}" + (f": {case.message}" if case.message else ""),)


def _compare(old: Case, new: Case, threshold: float) -> Comparison:
    failures = _failure("old", old) + _failure("new", new)
    if failures or not (old.benchmark and new.benchmark):
        is_broken = old.status == "passed" != new.status and not new.expect_failure
        return Comparison(*old.key, "broken" if is_broken else "no verdict", notes=failures)
    if obstacles := _differences(_must_agree(old.benchmark), _must_agree(new.benchmark)):
        return Comparison(*old.key, "refused", notes=obstacles)
    comparison = _judge(
        Comparison(*old.key, "no verdict"), condensed(old.benchmark), condensed(new.benchmark), threshold
    )
    changes = what_changed(old, new, has_grown=comparison.verdict == "regression")
    return replace(comparison, notes=(*comparison.notes, *changes))


def what_changed(old: Case, new: Case, *, has_grown: bool) -> tuple[str, ...]:
    """Whatever the results record that could explain a change of cost."""
    before, after = old.benchmark, new.benchmark
    assert before and after
    return (
        *_differences(_must_agree(before), _must_agree(after)),
        *(_grown_layers(before, after) if has_grown else ()),
        *_differences(_may_differ(before, old.ran_on), _may_differ(after, new.ran_on)),
        *(note for find in (_defaults_change, _size_change, _clock_change) for note in find(before, after)),
        *(f"the old run warned: {warning}" for warning in before.warnings),
        *(f"the new run warned: {warning}" for warning in after.warnings),
    )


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
    if rest := names[_LAYERS_SHOWN:]:
        notes.append(f"{len(rest)} more layers grew, by {sum(growth[name] for name in rest):,} cycles")
    return notes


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


def _judge(case: Comparison, old: Condensed, new: Condensed, threshold: float) -> Comparison:
    case = replace(case, metric="cycles", cycle_source=old.cycle_source, cycle_scope=old.cycle_scope)
    if not all(has_cycles := [side.median.cycles is not None for side in (old, new)]):
        if any(has_cycles):
            return replace(case, metric=None, notes=("only one side has cycles",))
        if old.conditions.emulated or new.conditions.emulated:
            return replace(case, metric=None, notes=("there are no cycles, and an emulator's times do not compare",))
        case = replace(case, metric="usecs")

    change = _percent(median_ratio(old.cost, new.cost))
    case = replace(case, old=old.cost.median, new=new.cost.median, change_percent=change)
    if (interval := ratio_interval(old.cost, new.cost, _drift(old, new))) is None:
        single = min(old.cost.samples, new.cost.samples) == 1
        reason = "a single sample cannot show its noise; measure more runs" if single else "some counts are zero"
        return replace(case, notes=(reason,))
    low, high = map(_percent, interval)
    case = replace(case, interval_percent=(low, high), verdict=_verdict(change, low, high, threshold))
    if case.verdict == "no clear change" and high > max(threshold, _HIDDEN_PERCENT):
        note = f"too noisy to judge: it may be {high:.0f}% slower; measure more runs, on a quiet device"
        return replace(case, too_noisy=True, notes=(note,))
    return case


def _drift(old: Benchmark, new: Benchmark) -> float:
    """A time follows the device's clock and its neighbours, and so does that of an empty call, whatever the model."""
    is_timed = old.cycle_source in ("estimated", "unavailable") and old.loads[1:] and new.loads[1:]
    before, after = (side.empty_call.usecs if side.empty_call else 0 for side in (old, new))
    return after / before if is_timed and before and after else 1.0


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
