"""Results that keep a bounded number of samples, and are read one case at a time."""

import json
from dataclasses import replace

import numpy as np
import pytest

from boardrun import InputError
from boardrun.results import results_file
from boardrun.results.comparison import compare_cases
from boardrun.results.results_file import read_condensed, read_results, write_results
from support.results import made_case
from support.stored_files import FIXTURES


def noisy(name, runs):
    case = made_case(np.random.default_rng(runs).lognormal(12, 0.1, runs).astype(int).tolist(), name)
    return replace(case, benchmark=replace(case.benchmark, loads=(runs // 10,) * 10))


def test_a_long_benchmark_is_saved_with_the_statistics_of_all_its_samples(tmp_path):
    short, long = noisy("short", 1000), noisy("long", 20000)
    write_results(tmp_path / "r.json", [short, long])
    saved = read_results(tmp_path / "r.json")
    assert saved[0] == short
    thin = saved[1].benchmark
    assert (thin.runs, len(thin.samples), sum(thin.loads), len(thin.loads)) == (20000, 1000, 1000, 10)
    cycles = [sample.cycles for sample in long.benchmark.samples]
    found = [thin.median.cycles, thin.p90.cycles, thin.p99.cycles]
    assert found == np.percentile(cycles, [50, 90, 99]).round().tolist()
    assert np.mean([sample.cycles for sample in thin.samples]) == pytest.approx(np.mean(cycles), rel=1e-3)

    write_results(tmp_path / "again.json", saved)
    assert read_results(tmp_path / "again.json") == saved


def test_saving_changes_no_verdict_and_no_interval(tmp_path):
    old, new = noisy("net", 20000), noisy("net", 30000)
    write_results(tmp_path / "old.json", [old])
    write_results(tmp_path / "new.json", [new])
    for read in (read_results, read_condensed):
        found = compare_cases(read(tmp_path / "old.json"), read(tmp_path / "new.json"), 0.5)
        assert found == compare_cases([old], [new], 0.5)


def test_a_thinned_file_of_an_earlier_release_opens_whole(tmp_path):
    first_line, case, *_ = (FIXTURES / "eb1e67b/results.json").read_text().splitlines()
    fields = json.loads(case.removesuffix(","))
    stored = fields["benchmark"]
    stored |= {"samples": stored["samples"] * 300, "loads": [300] * 10, "thinned_from": 50_000}
    stored["p99"]["cycles"] = 123456789  # of a sample that was dropped
    (tmp_path / "r.json").write_text(f"{first_line}\n{json.dumps(fields)}\n]}}\n")
    (opened,) = read_results(tmp_path / "r.json")
    benchmark = opened.benchmark
    assert (len(benchmark.samples), benchmark.runs, benchmark.p99.cycles) == (3000, 50_000, 123456789)
    assert benchmark.cost.median == np.median([sample["cycles"] for sample in stored["samples"]])


def test_only_one_case_at_a_time_must_fit_the_limit(tmp_path, monkeypatch):
    cases = tuple(noisy(f"net{number}", 10) for number in range(10))
    write_results(tmp_path / "r.json", cases)
    monkeypatch.setattr(results_file, "MAX_BYTES", (tmp_path / "r.json").stat().st_size // 5)
    assert read_results(tmp_path / "r.json") == cases


@pytest.mark.parametrize(("encoding", "indent"), [("utf-8", None), ("utf-8-sig", 2), ("utf-16", "\t")])
def test_another_layout_opens_too(tmp_path, encoding, indent):
    path = tmp_path / "r.json"
    cases = (noisy("é", 100), noisy("second", 10))
    write_results(path, cases, label="x")
    tree = json.loads(path.read_text())
    path.write_text(json.dumps(tree, indent=indent, sort_keys=True, ensure_ascii=False), encoding)
    assert read_results(path) == cases


@pytest.mark.parametrize("new", ["-7", "7.5", "true", '"7"', "NaN", '7, "cycles": 7', "7}]}]}"])
def test_a_bad_sample_far_from_the_first_is_refused(tmp_path, new):
    write_results(path := tmp_path / "r.json", [made_case([1, 2, 3, 77777])])
    path.write_text(path.read_text().replace("77777", new))
    with pytest.raises(InputError):
        read_condensed(path)
