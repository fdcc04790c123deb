"""Results that are read one case at a time, and thinned where they would not fit."""

import json
from dataclasses import replace

import numpy as np
import pytest

from boardrun import InputError
from boardrun.results import results_file
from boardrun.results.condensed import condensed_case
from boardrun.results.large_files import read_condensed, stream_cases
from boardrun.results.results_file import read_results, write_results
from boardrun.util import json_stream
from support.results import made_case


def noisy(name, runs):
    case = made_case(np.random.default_rng(runs).lognormal(12, 0.1, runs).astype(int).tolist(), name)
    return replace(case, benchmark=replace(case.benchmark, loads=(runs // 10,) * 10))


def test_only_what_would_pass_the_limit_is_thinned(tmp_path, monkeypatch):
    path, cases = tmp_path / "r.json", [noisy("small", 100), noisy("large", 20000), noisy("larger", 30000)]
    write_results(path, cases)
    monkeypatch.setattr(results_file, "MAX_BYTES", path.stat().st_size + 10)
    write_results(path, cases)
    assert read_results(path) == tuple(cases)

    monkeypatch.setattr(results_file, "MAX_BYTES", 200_000)
    write_results(path, cases)
    small, *others = read_results(path)
    assert small == cases[0] and 190_000 < path.stat().st_size <= 200_000
    for thin, whole in zip((each.benchmark for each in others), (each.benchmark for each in cases[1:]), strict=True):
        assert thin.thinned_from == len(whole.samples) > len(thin.samples) == sum(thin.loads)
        assert thin.median.cycles == pytest.approx(whole.median.cycles, rel=1e-3)
        assert thin.spread == pytest.approx(whole.spread, rel=0.02)


@pytest.mark.parametrize(("encoding", "indent"), [("utf-8", None), ("utf-8-sig", 2), ("utf-16", "\t")])
def test_any_layout_is_streamed_past_the_limit(tmp_path, monkeypatch, encoding, indent):
    path, cases = tmp_path / "r.json", [noisy("é", 100), noisy("second", 10)]
    write_results(path, cases, label="x" * 100, number=123456789)
    tree = json.loads(path.read_text())
    path.write_text(json.dumps(tree, indent=indent, sort_keys=True, ensure_ascii=False), encoding)
    monkeypatch.setattr(json_stream, "_PIECE_LETTERS", 32)
    monkeypatch.setattr(results_file, "MAX_BYTES", 10)
    assert list(stream_cases(path, header := {})) == tree.pop("cases") and header == tree
    assert read_condensed(path) == tuple(map(condensed_case, cases))


@pytest.mark.parametrize("new", ["-7", "7.5", "true", '"7"', "NaN", '7, "cycles": 7', "7}]}]}"])
def test_a_bad_sample_far_from_the_first_is_refused(tmp_path, new):
    write_results(path := tmp_path / "r.json", [made_case([1, 2, 3, 77777])])
    path.write_text(path.read_text().replace("77777", new))
    with pytest.raises(InputError):
        read_condensed(path)
