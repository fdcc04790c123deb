"""`boardrun history`, on seeded nights whose true changes are known."""

import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from bs4 import BeautifulSoup

import boardrun
from boardrun.lab.history.trends import find_trend
from boardrun.results.results_file import write_results
from support import REPOSITORY
from support.commands import cli
from support.results import made_case


def trend(shape, noise, seed=0):
    return find_trend(np.log(1e6 * shape) + np.random.default_rng(seed).normal(0, noise, len(shape)), np.log(1.02))


def levels(*pieces):
    return np.concatenate([np.full(length, value, float) for length, value in pieces])


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(
    ("shape", "steps", "creep"),
    [
        (levels((365, 1)), {}, 0),
        (levels((100, 1), (1, 3), (50, 1), (2, 0.5), (50, 1), (1, 2)), {}, 0),  # bad nights, and the last is one
        (levels((20, 1), (10, 1.1)), {20: 0.1}, 0),
        (levels((100, 1), (5, 1.3), (100, 1), (60, 0.92)), {100: 0.3, 105: -0.23, 205: -0.08}, 0),
        (levels((27, 1), (3, 1.2)), {27: 0.2}, 0),
        (np.geomspace(1, 1.2, 365), {}, 0.2),
        (np.geomspace(1, 1.12, 30), {}, 0.12),
        (np.append(np.ones(200), np.geomspace(1, 1.3, 100)), {}, 0.3),
        (np.geomspace(1, 1.2, 365) * levels((65, 1), (300, 1.1)), {65: 0.1}, 0.2),
        (levels(*((10, 1.004**n) for n in range(30))), {}, 0.123),
    ],
)
def test_steps_are_told_from_creep_and_from_bad_nights(shape, steps, creep, noise):
    found = trend(shape, noise)
    assert {at: np.expm1(step) for at, step in found.steps.items()} == pytest.approx(steps, abs=0.025)
    assert np.expm1(found.creep) == pytest.approx(creep, abs=0.02)


@pytest.mark.parametrize("runs", [1, 2, 4, 10, 30, 365])
def test_noise_alone_is_seldom_a_change(runs):
    found = [trend(np.ones(runs), 0.04, seed) for seed in range(40)]
    assert sum(bool(each.steps) or abs(each.creep) > 0.02 for each in found) <= 2


@pytest.fixture
def nights(tmp_path):
    """In files whose names are not in the order of their times."""
    for night in range(12):
        flags = {"compile_flags": ("--two",)} if night >= 7 else {}
        cases = [
            made_case([1200 if night >= 7 else 1000] * 3, "<b>stepped</b>", **flags),
            made_case([500] * 3, "moved", source="pmu" if night < 6 else "estimated"),
            replace(made_case([9 if night == 3 else 700], "flaky"), status="failed" if night == 3 else "passed"),
        ]
        time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(night)
        write_results(tmp_path / f"{night}.json", cases, label=f"<night {night}>", time=time.isoformat())
    return tmp_path


def test_the_page_and_the_json(nights):
    stepped, moved, flaky = json.loads(cli("history", nights, "-o", nights / "h.html", "--json").stdout)["cases"]
    assert [point["label"] for point in stepped["points"]] == [f"<night {night}>" for night in range(12)]
    ((change,), (move,)) = stepped["changes"], moved["changes"]
    assert (change["label"], change["change_percent"]) == ("<night 7>", 20)
    assert change["notes"] == ["compile_flags changed: removed --one; added --two"]
    assert (move["change_percent"], move["notes"]) == (None, ["cycle_source changed from pmu to estimated"])
    assert (len(flaky["points"]), flaky["changes"], flaky["failures"][0]["label"]) == (11, [], "<night 3>")

    page = BeautifulSoup((nights / "h.html").read_text(), "html.parser")
    assert [len(article("svg")) for article in page("article")] == [1, 2, 1]  # two kinds never share a scale
    assert page.article.h3.b.text == "<b>stepped</b>" and "+20.0% at <night 7>" in page.article.text
    assert not page.select("script, link, [src]") and all(page.select(link["href"]) for link in page("a"))
    row = cli("history", nights, "-o", nights / "h").stdout.splitlines()[1]
    assert " ".join(row.split()) == "<b>stepped</b> ssh://pi@rpi5 cycles (pmu, call) 1,200 +20.0% at <night 7>"


def test_python_keeps_variants_apart(tmp_path):
    for night in range(8):
        plain = replace(made_case([5000 if night < 4 else 6000], compiler=f"build {night // 4}"), variant="plain")
        write_results(tmp_path / f"{night}.json", [made_case([1000]), plain], time=f"2026-01-0{night + 1}")
    found = boardrun.history(str(tmp_path), tmp_path / "h.html")
    default, plain = found.cases
    assert (default.variant, default.changes, plain.variant) == ("default", (), "plain")
    assert [(each.change_percent, each.notes) for each in plain.changes] == [
        (20, ("compiler changed from build 0 to build 1",))
    ]
    assert "plain" in str(found) and "variant plain" in (tmp_path / "h.html").read_text()


@pytest.mark.parametrize("change", [{"inputs": ("float32[2]",)}, {"threads": 2}, {"cold": True}])
def test_no_percentage_joins_unlike_measurements(tmp_path, change):
    for night in range(8):
        case = made_case([1000]) if night < 4 else made_case([500], **change)
        write_results(tmp_path / f"{night}.json", [case], time=f"2026-01-0{night + 1}")
    (case,) = json.loads(cli("history", tmp_path, "--json").stdout)["cases"]
    assert [each["change_percent"] for each in case["changes"]] == [None]


@pytest.mark.parametrize("name", ["net.onnx", "4.json"])
def test_the_page_never_replaces_a_model_or_results(nights, name):
    (nights / "net.onnx").write_text("a model")
    before = (nights / name).read_bytes()
    assert "would overwrite" in cli("history", nights, "-o", nights / name, status=2).stderr
    assert (nights / name).read_bytes() == before


def test_files_of_the_first_release_have_their_names_as_labels(tmp_path):
    shutil.copy(REPOSITORY / "tests/fixtures/results-v1.json", tmp_path / "monday.json")
    case, *_ = json.loads(cli("history", tmp_path / "monday.json", "--json").stdout)["cases"]
    assert case["points"][0]["label"] == "monday"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"cycles": 500', '"cycles": -500', "cycles: expected a number from 0"),
        ('"format_version": 1', '"format_version": 2', "upgrade boardrun"),
        ("2026-01-05T", "Friday ", "time: expected ISO 8601"),
        ("]}", "", "not valid JSON"),
    ],
)
def test_a_bad_file_is_named(nights, old, new, message):
    (nights / "4.json").write_text((nights / "4.json").read_text().replace(old, new))
    printed = cli("history", nights, "--json", status=2).stderr
    assert "4.json" in printed and message in printed


def test_functions_stay_apart_and_a_model_that_never_loaded_joins_its_own_series(tmp_path):
    single = made_case([100], "a.onnx")
    both = [made_case([200], "b.onnx"), replace(made_case([300], "b.onnx"), function="other")]
    failed = replace(single, function="", benchmark=None, status="error")
    write_results(tmp_path / "1.json", [single, *both], time="2026-01-01T00:00:00+00:00")
    write_results(tmp_path / "2.json", [failed, *both], time="2026-01-02T00:00:00+00:00")
    found = boardrun.history(tmp_path)
    assert [(len(case.points), case.trouble) for case in found.cases if case.name == "a.onnx"] == [(1, "did not pass")]
    assert ["b.onnx", "other"] in [line.split()[:2] for line in str(found).splitlines()]
