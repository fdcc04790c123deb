"""The format of saved results."""

import json
from dataclasses import replace

import numpy as np
import pytest

from boardrun import InputError
from boardrun.results.benchmark import Readings
from boardrun.results.case import Case
from boardrun.results.results_file import case_from_json, case_to_json, read_results, write_results
from support.results import made_case
from support.stored_files import FIXTURES


def test_cases_come_back_as_they_were(tmp_path):
    cases = (
        made_case([2**60 + 1, 5], name="模型", before=Readings(celsius=-12.5), compile_flags=None),
        Case("b", "main", "tag:arm64", None, "error", "no route", "rpi5", "f00d", 1.5),
    )
    write_results(tmp_path / "r.json", cases)
    assert read_results(tmp_path / "r.json") == cases
    assert tuple(case_from_json(case_to_json(case)) for case in cases) == cases


def test_statistics_are_written_but_never_read():
    cycles = [100, 400, 200, 1100, 300]
    fields = case_to_json(made_case(cycles))
    written = [fields["benchmark"][name]["cycles"] for name in ("median", "p90", "p99")]
    assert written == pytest.approx(np.percentile(cycles, [50, 90, 99]))
    fields["benchmark"] |= {"median": {"cycles": 1}, "a_later_field": [1]}
    assert case_from_json(fields).benchmark.median.cycles == 300


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "expected format_version 1, got 2; upgrade boardrun"),
        ('"format_version": 1', '"format_version": true', "expected format_version 1, got true"),
        ('"format_version": 1,', "", 'expected the key "format_version"'),
        ('"samples": [', '"samples": [], "ignored": [', "cases[0].benchmark.samples: expected at least one"),
        ('"cycles": 77', '"cycles": -77', "samples[0].cycles: expected a number from 0"),
        ('"cycles": 77', '"cycles": 1' + "0" * 400, "samples[0].cycles: expected a number from 0"),
        ('"cycles": 77', '"cycles": "77"', 'samples[0].cycles: expected a whole number, got "77"'),
        ('"usecs": 10.0', '"usecs": NaN', "samples[0].usecs: expected a number from 0"),
        ('"usecs": 10.0', '"usecs": 1e999', "samples[0].usecs: expected a number from 0"),
        ('"cpu": "cortex-a76",', "", 'conditions: expected the key "cpu"'),
        ('"passed"', '"fine"', "cases[0].status: expected 'passed'"),
        ('"second"', '"net.onnx"', "cases[1] has the name, function, device and variant of cases[0]"),
    ],
)
def test_bad_files_are_refused(tmp_path, old, new, message):
    path, case = tmp_path / "r.json", made_case([77])
    write_results(path, [case, replace(case, name="second")])
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError) as caught:
        read_results(path)
    assert message in str(caught.value) and str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("source", "cpu", "lists_kernel", "is_exact"),
    [
        ("emulated", "RV64GC, emulated", True, True),  # a bare core of QEMU listed the host's kernel
        ("emulated", "Cortex-M4", False, True),  # behind a GDB server
        ("simulated", "Ibex", True, True),
        ("emulated", "Cortex-A53", True, False),
        ("pmu", "Cortex-M4", False, False),
    ],
)
def test_a_file_that_does_not_say_whether_a_core_was_bare(source, cpu, lists_kernel, is_exact):
    versions = {"kernel": "6.1"} if lists_kernel else {}
    fields = case_to_json(made_case([5], source=source, scope="kernels", cpu=cpu, versions=versions))
    del fields["benchmark"]["conditions"]["bare_metal"]
    assert case_from_json(json.loads(json.dumps(fields))).benchmark.is_exact == is_exact


def test_a_file_of_an_earlier_release_has_the_default_variant():
    on_host, on_core = read_results(FIXTURES / "eb1e67b/results.json")
    assert (on_host.benchmark.is_exact, on_core.benchmark.is_exact) == (False, True)
    conditions = on_core.benchmark.conditions
    assert (on_core.variant, conditions.kernels, conditions.compiler) == ("default", "auto", None)
    (compiled_elsewhere,) = read_results(FIXTURES / "839466e/results.json")
    assert compiled_elsewhere.benchmark.conditions.kernels is None
