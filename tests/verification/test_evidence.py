"""What "passed" rests on, and what may never pass."""

import json
from pathlib import Path

import numpy as np
import psutil
import pytest

import boardrun
from boardrun.compiler import build
from boardrun.util.limits import DeadlinePassedError
from boardrun.verification.process import FrameworkProcess
from support import tflite_models
from support.commands import cli
from support.planting import F16_FLAGS, plant

FLAGS = [f"--compile-flag={flag}" for flag in F16_FLAGS]
SAMPLES = np.random.default_rng(2).standard_normal((20, 1, 8), np.float32)


def listed(array):
    return ", ".join(map(str, np.ravel(array)))


def kill_the_reference_at(monkeypatch, request):
    """Kills the reference's process before its run of that number, as the out-of-memory killer might."""
    original = FrameworkProcess.ask
    runs = []

    def ask(self, method, *arguments, **options):
        if method == "run":
            runs.append(arguments)
            if len(runs) == request:
                for child in psutil.Process().children(recursive=True):
                    if child.cmdline()[-1].endswith("verification.serve"):
                        child.kill()
        return original(self, method, *arguments, **options)

    monkeypatch.setattr(FrameworkProcess, "ask", ask)


@pytest.mark.parametrize("request_", [2, pytest.param(3, marks=pytest.mark.long)])
@pytest.mark.parametrize("flags", [[], F16_FLAGS], ids=["right", "wrong"])
def test_a_reference_that_is_killed_gives_no_verdict(local_device, chain, monkeypatch, flags, request_):
    model = local_device.load(chain(), compile_flags=flags)
    kill_the_reference_at(monkeypatch, request_)
    found = model.verify()
    assert found.passed is None and "the reference was ended by a signal" in found.note


def test_after_a_killed_reference_the_next_call_is_checked(local_device, chain, monkeypatch, caplog):
    model = local_device.load(chain(), compile_flags=F16_FLAGS)
    kill_the_reference_at(monkeypatch, 1)
    model.run(SAMPLES[0])
    assert "nothing was checked: the reference was ended by a signal" in caplog.text
    with pytest.raises(boardrun.MismatchError):
        model.run(SAMPLES[1])


@pytest.mark.long
def test_a_suite_checks_a_call_that_reads_state(monkeypatch):
    Path("echo.tflite").write_bytes(tflite_models.echo())
    Path("suite.toml").write_text('devices = ["local"]\n[[cases]]\nname = "echo"\nmodel = "echo.tflite"\n')
    cli("suite", "suite.toml", "--out=sound")
    plant(monkeypatch, "echo", factor=0.5)
    assert "differs from LiteRT" in cli("suite", "suite.toml", "--out=wrong", status=1).output


@pytest.mark.long
def test_it_counts_only_the_samples_that_it_compared(chain):
    samples = SAMPLES.copy()
    samples[1:] = np.nan
    np.savez("samples.npz", x=samples)
    assert "on 1 of 20 samples and 1 output" in cli("verify", chain(), "--data=samples.npz").stdout


def test_seeded_samples_that_were_skipped_do_not_count(local_device, written):
    """Of the seeded samples, only some have no negative value."""
    found = local_device.load(written("g (float[64] x) => (float[64] y) { y = Sqrt(x) }")).verify()
    assert found.passed and found.samples + found.skipped == 4
    assert 0 < found.samples == found.outputs[0].samples < 4


@pytest.mark.long
def test_an_output_that_drifts_on_many_samples_hides_no_fault_on_one(written):
    weights = np.random.default_rng(0).integers(-3, 4, (8, 4))
    path = written(f"""g (float[1, 8] a, float[1, 8] x) => (int32[1, 8] drift, float[1, 4] y)
        <float large = {{1e9}}, float[8, 4] w = {{{listed(weights)}}}> {{
        t = Sin(a)
        m = Mul(t, large)
        drift = Cast<to = 6>(m)
        [product] y = MatMul(x, w) }}""")
    # Small integers are exact in float16, so only the last sample shows the fault, and it alone does not drift.
    a = SAMPLES[:10].copy()
    x = (3 * SAMPLES[10:]).round()
    a[-1] = 0
    x[-1] = SAMPLES[-1]
    np.savez("first.npz", a=a[:-1], x=x[:-1])
    np.savez("all.npz", a=a, x=x)
    assert "rounding" in cli("verify", path, *FLAGS, "--data=first.npz").stdout
    assert "product (MatMul)" in cli("verify", path, *FLAGS, "--data=all.npz", status=1).stdout


def test_zeros_do_not_match_small_values(local_device, written):
    weights = 1e-10 * np.random.default_rng(0).standard_normal((8, 4))
    path = written(f"""g (float[1, 8] x) => (float[1, 4] y) <float[8, 4] w = {{{listed(weights)}}}> {{
        [product] y = MatMul(x, w) }}""")
    assert local_device.load(path).verify()
    found = local_device.load(path, compile_flags=F16_FLAGS).verify()
    assert (found.passed, found.layer.name, found.outputs[0].snr_db) == (False, "product", 0)


def test_an_output_that_rounding_drowns_verifies_nothing(local_device, written):
    path = written("""g (float[8, 4096] x) => (float[8, 1] y) <float large = {1e9}, int64[1] axis = {1}> {
        a = ReduceSum(x, axis)
        b = Mul(a, large)
        y = Sin(b) }""")
    found = local_device.load(path).verify()
    assert found.passed is None and "about as large as the values" in found.note


@pytest.mark.long
def test_a_model_with_state_is_verified_over_a_sequence(local_device, monkeypatch):
    Path("echo.tflite").write_bytes(tflite_models.echo())
    assert "on 4 seeded samples of 8 calls and 1 output" in cli("verify", "echo.tflite").stdout
    plant(monkeypatch, "echo", factor=0.9)
    found = local_device.load("echo.tflite").verify()
    assert (found.passed, found.layer.name) == (False, "echo")
    assert "Its first call is right" in found.note


def test_a_search_that_has_no_time_passes_nothing(chain, monkeypatch):
    monkeypatch.setenv("BOARDRUN_SEARCH_SECONDS", "0.001")
    done = cli("verify", chain(16), *FLAGS, "--json", status=2)
    (found,) = json.loads(done.stdout)["devices"]
    assert "checking each layer" in done.stderr
    assert "no fault was proved" in found["note"] and "set BOARDRUN_SEARCH_SECONDS" in found["note"]


@pytest.mark.long
def test_at_its_limit_the_search_says_what_it_knows(local_device, chain, monkeypatch):
    def compile_until_the_limit(source, *rest):
        if len({*files, source}) > 3:
            raise DeadlinePassedError("the time was up")
        return planted(source, *rest)

    files = plant(monkeypatch, "tanh5", fused_with="tanh4", factor=1.5)
    planted = build.compile_model
    monkeypatch.setattr(build, "compile_model", compile_until_the_limit)
    found = local_device.load(chain(16)).verify(SAMPLES[0])
    assert (found.passed, found.layer) == (False, None)
    assert "tanh5" in [layer.name for layer in found.span] and len(found.span) < 32
    assert "set BOARDRUN_SEARCH_SECONDS" in found.note


@pytest.mark.long
def test_the_reference_heeds_the_timeout(written):
    path = written("""g (float[1] x) => (float[1] y) <int64 most = {4000000000000000000}, bool go = {1}> {
        y = Loop(most, go, x) <body = body (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
            d = Identity(c)
            w = Sin(v) }> }""")
    assert "raise the timeout" in cli("verify", path, "--timeout=0.2", status=2).stdout
