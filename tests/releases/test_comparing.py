"""The results that releases saved still serve as baselines."""

import json
import shutil

import pytest

from support import require_core_emulators
from support.commands import cli
from support.stored_files import FIXTURES


def verdicts(old, new, *options):
    printed = cli("compare", old, new, "--json", *options).stdout
    return [case["verdict"] for case in json.loads(printed)["cases"]]


@pytest.mark.parametrize("name", ["839466e/results.json", "eb1e67b/results.json", "eb1e67b/pytest-results.json"])
def test_a_file_passes_against_itself(name):
    assert set(verdicts(FIXTURES / name, FIXTURES / name)) == {"within threshold"}


@pytest.mark.slow
@pytest.mark.parametrize(("release", "case"), [("839466e", "from source"), ("eb1e67b", "any shape")])
def test_a_new_measurement_is_like_an_old_one(tmp_path, monkeypatch, release, case):
    require_core_emulators()
    monkeypatch.chdir(shutil.copytree(FIXTURES / release, tmp_path / "copy"))
    cli("suite", "suite.toml", "--out=new", f"--case={case}", "--device=core")
    found = verdicts("out/results.json", "new/results.json", "--no-strict")
    assert set(found) - {"removed"} in ({"within threshold"}, {"improvement"})
