"""What the release 839466e wrote or read still opens, whole."""

import shutil
from pathlib import Path

import pytest

import boardrun
from boardrun.formats.signature_file import read_signature_file
from boardrun.links.inventory import read_inventory
from boardrun.results.results_file import read_results, results_to_json
from boardrun_proto import vmfb
from boardrun_proto.signature import Argument, Quantization, Signature
from boardrun_proto.vmfb.stamps import STATELESS_STAMP
from support import require_core_emulators
from support.commands import cli
from support.modules import FOUR
from support.stored_files import FIXTURES, cases_in, contains, missing_from_store

SAMPLES = Argument("samples", (4,), "float32")


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "839466e", tmp_path / "copy"))


@pytest.mark.parametrize(
    ("name", "count"), [("results-v1.json", 3), ("839466e/results.json", 1), ("839466e/out/results.json", 6)]
)
def test_results(name, count):
    cases = read_results(FIXTURES / name)
    assert len(cases) == count
    assert contains(results_to_json(cases)["cases"], cases_in(FIXTURES / name))


def test_a_suite_resumes_without_running_anything(monkeypatch):
    # An upgrade rightly runs every case again, which would hide a journal that no longer opens.
    monkeypatch.setattr("boardrun.lab.suite._still_holds", lambda *_: True)
    printed = cli("suite", "suite.toml", "--out=out", "--resume", status=1)
    assert "4 passed, 2 failed" in printed.stdout
    assert contains(cases_in("out/results.json"), cases_in(FIXTURES / "839466e/out/results.json"))  # their times too


def test_an_inventory():
    here = Path.cwd()
    found = [
        (entry.name, entry.address.scheme, entry.address.target, entry.address.options, entry.tags)
        for entry in read_inventory("").entries.values()
    ]
    service_files = {"token_file": f"{here}/token", "ca": f"{here}/certificate.pem"}
    assert found == [
        ("core", "qemu", "riscv32", {"memory": "64M"}, ("riscv", "emulated")),
        ("rpi 5", "ssh", "pi@rpi5.invalid:2222", {"key": f"{here}/keys/lab", "dir": "/data/boardrun"}, ("arm64",)),
        ("service", "grpcs", "board.invalid:50905", service_files, ()),
    ]


def test_a_signature_file():
    scaled = Argument("scaled", (None,), "float32", Quantization(0.5, -3))
    assert read_signature_file("signature.json") == {"main": Signature("main", (SAMPLES,), (scaled,))}


@pytest.mark.slow
def test_a_module_with_every_stamp(caplog):
    require_core_emulators()
    with open("weighted.vmfb", "rb") as file:
        assert vmfb.read_module(file, verify=True).functions["main"].reflection[STATELESS_STAMP] == "true"
    with boardrun.connect("core") as device:
        model = device.load("weighted.vmfb", parameters={"model": "weights.safetensors"})
        scaled = Argument("scaled", (4,), "float32", Quantization(0.5, -3))
        assert model.signature() == Signature("main", (SAMPLES,), (scaled,))
        assert model.run({"samples": FOUR}).outputs[0].tolist() == [1, 4, 9, 16]
        assert "routines" not in caplog.text
        Path("other.safetensors").write_bytes(Path("weights.safetensors").read_bytes().replace(b"F32", b"I32"))
        with pytest.raises(boardrun.ModelError, match=r"the module expects float32\[4\]"):
            device.load("weighted.vmfb", parameters={"model": "other.safetensors"})


@pytest.mark.slow
def test_an_agents_store():
    assert missing_from_store(Path.cwd(), count=2) == []
