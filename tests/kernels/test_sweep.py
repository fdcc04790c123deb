"""Every back end's kernels give the bytes of LiteRT's reference kernels, over a seeded sweep of layers.

They do so with their output over their input too, and the lead that each states is the least that it needs.
Workgroups run both from the first to the last and from the last to the first.
"""

from dataclasses import replace

import numpy as np
import pytest

from boardrun.compiler.flags import chosen_target
from boardrun.kernels.int8 import generator
from boardrun.kernels.int8.layers import Weighted
from kernels.cases import BIG_CORE_RECIPES, RECIPES, big_core_sweep, large_sweep, litert_cases, sweep, table_cases
from kernels.cores import BIG_CORES, CORES, RELATED_CORES
from kernels.harness import Case, run_layers
from support.int8_reference import run_layer

# In the quick sweep, each core takes these of the layers. Those that share a back end share them out.
_SHARES = {
    "cortex-m4": slice(None),
    "cortex-m55": slice(None),
    "cortex-m0": slice(0, None, 4),
    "cortex-m3": slice(1, None, 4),
    "rv32imc": slice(2, None, 4),
    "rv64": slice(3, None, 4),
    "rv32-zve32f-512": slice(0, None, 4),
    "rv64-v128": slice(1, None, 4),
    "rv64-v256": slice(2, None, 4),
    "rv64-v1024": slice(3, None, 4),
    "rv64-v128-on-512": slice(1, None, 4),
    "cortex-a76": slice(0, None, 3),
    "cortex-a53": slice(1, None, 12),
    "cortex-a15": slice(4, None, 12),
    "avx2": slice(7, None, 12),
    "avx-vnni": slice(10, None, 12),
    "avx512-vnni": slice(2, None, 6),
}


def _differences(cases, outputs):
    lines = []
    for case, output in zip(cases, outputs, strict=True):
        if len(wrong := np.argwhere(output != case.expected)):
            first = tuple(wrong[0].tolist())
            problem = f"{len(wrong)} of {output.size} differ; {first} is {output[first]}, not {case.expected[first]}"
            lines.append(f"{case.label}: {problem}")
    return "\n".join(lines)


def _check(core, layers, most_workgroups=1):
    cases = [case for each in layers for case in each]
    outcomes = run_layers(
        core, [Case(case.label, case.layer, case.inputs) for case in cases], most_workgroups=most_workgroups
    )
    differences = _differences(cases, [outcome.output for outcome in outcomes])
    assert not differences, differences
    for case, outcome in zip(cases, outcomes, strict=True):
        if outcome.lead_bytes is None or not CORES[core].emulator:
            continue
        # The runner has checked that the lead is enough. Only a layer with weights tries for one below zero.
        least = -case.inputs[0].size if isinstance(case.layer, Weighted) else 0
        assert outcome.lead_bytes == max(outcome.needed_lead, least), f"{case.label}: its lead wastes memory"


def test_the_interpreter_equals_litert():
    cases = [case for seed in range(5) for recipe in RECIPES | BIG_CORE_RECIPES for case in litert_cases(recipe, seed)]
    differences = _differences(cases, [run_layer(case.layer, *case.inputs) for case in cases])
    assert not differences, differences


def test_most_expected_outputs_are_not_saturated():
    """A saturated output would hide a wrong sum."""
    outputs = [cases[0].expected for cases in sweep(0)]
    assert np.mean([np.mean((each.min() < each) & (each < each.max())) for each in outputs]) > 0.6


@pytest.mark.parametrize("core", CORES)
def test_kernels_equal_the_reference(core):
    _check(core, [*sweep(0)[_SHARES[core]], table_cases(0)], most_workgroups=3 if core in (*BIG_CORES, "rv64") else 1)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 4))])
@pytest.mark.parametrize(
    "core", [pytest.param(core, marks=() if core == "cortex-a76" else pytest.mark.long) for core in BIG_CORES]
)
def test_layers_that_only_big_cores_have_equal_the_reference(core, seed):
    _check(core, big_core_sweep(seed), most_workgroups=1 + 2 * seed)


@pytest.mark.long
@pytest.mark.parametrize("core", [*BIG_CORES, "rv64-v256"])
def test_no_workgroup_leaves_its_scratch_memory(core, monkeypatch):
    """On the stack, where it usually is, no guard would see that."""
    monkeypatch.setattr(generator, "MOST_STACK_SCRATCH", 0)
    _check(core, sweep(1) + (big_core_sweep(1) if core in BIG_CORES else []), most_workgroups=2)


@pytest.mark.long
@pytest.mark.parametrize("core", [name for name, core in CORES.items() if not core.target.is_microcontroller])
@pytest.mark.parametrize("most_workgroups", [2, 5, 24])
def test_workgroups_equal_the_reference_in_any_order(core, most_workgroups):
    layers = [*sweep(most_workgroups), *large_sweep(most_workgroups), table_cases(most_workgroups)]
    _check(core, layers, most_workgroups)


@pytest.mark.long
@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("seed", range(1, 13))
def test_kernels_equal_the_reference_for_more_seeds(core, seed):
    _check(core, sweep(seed))


@pytest.mark.long
@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("seed", range(2))
def test_kernels_of_large_layers_equal_the_reference(core, seed):
    _check(core, large_sweep(seed))


@pytest.mark.long
@pytest.mark.parametrize("name", ["cortex-m4", "cortex-m55"])
def test_no_access_is_unaligned_where_the_users_flags_forbid_it(name, monkeypatch):
    core = CORES[name]
    strict = chosen_target(core.target, [f"{core.target.llvm.features_flag},+strict-align"])
    monkeypatch.setitem(CORES, "strict", replace(core, target=strict, allows_unaligned=False))
    _check("strict", sweep(0)[::2])


@pytest.mark.long
@pytest.mark.parametrize("name", RELATED_CORES)
def test_kernels_equal_the_reference_on_related_cores(name, monkeypatch):
    monkeypatch.setitem(CORES, name, RELATED_CORES[name])
    _check(name, sweep(0))


def test_a_cpu_may_have_features_that_the_users_flags_do_not_list(monkeypatch):
    core = CORES["cortex-m4"]
    unlisted = chosen_target(core.target, ["--iree-llvmcpu-target-cpu-features=+hwdiv"])
    monkeypatch.setitem(CORES, "unlisted", replace(core, target=unlisted))
    _check("unlisted", [litert_cases(recipe, 0) for recipe in ("depthwise", "mean")])
