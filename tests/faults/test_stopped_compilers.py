"""A compiler that is killed, or lacks memory, time or disk, says nothing about the model, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

import boardrun
from boardrun.compiler import build
from boardrun.compiler.subprocesses import run_tool
from boardrun.targets import Target
from support import require_core_emulators, require_program, tflite_models, wait_until
from support.commands import BOARDRUN
from support.leftovers import is_running

TARGET = Target("riscv64", ("m", "a", "f", "d", "c", "v"), 256)
DEFAULT = "--iree-global-opt-propagate-transposes=false"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("BOARDRUN_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "net.tflite"
    path.write_bytes(tflite_models.classifier())
    return path


def compiler_below(parent, word=""):
    """Returns a running iree-compile that has the word among its arguments."""
    for child in parent.children(recursive=True):
        with suppress(psutil.Error):
            if child.name() == "iree-compile" and word in " ".join(child.cmdline()):
                return child
    return None


@pytest.mark.parametrize(
    "stage", ["--compile-to=dispatch-creation", pytest.param("module.vmfb", marks=pytest.mark.long)]
)
def test_a_killed_compiler_is_no_reason_to_drop_the_defaults(model, stage):
    with ThreadPoolExecutor(1) as thread:
        compiling = thread.submit(build.compile_model, model, TARGET)
        wait_until(lambda: compiler_below(psutil.Process(), stage), seconds=120).kill()
        with pytest.raises(boardrun.ModelError, match="the compiler was ended by a signal"):
            compiling.result()
    assert DEFAULT in build.used_flags(build.compile_model(model, TARGET))


@pytest.mark.long
def test_a_refusal_of_the_defaults_falls_back_and_results_say_so(model, monkeypatch):
    def refusing_the_default(job, *rest):
        tried.append(DEFAULT in job.flags)
        return run_stage(replace(job, flags=[*job.flags, "--no-such-flag"]) if tried[-1] else job, *rest)

    require_core_emulators()
    tried = []
    run_stage = build.run_stage
    monkeypatch.setattr(build, "run_stage", refusing_the_default)
    with boardrun.connect("qemu:riscv64?vlen=256") as device:
        for _ in "compiled", "cached":
            warnings = device.load(model, verify=False).benchmark(runs=1).warnings
            assert any("without boardrun's defaults" in each and "no-such-flag" in each for each in warnings)
    assert tried == [True, False]


def test_an_error_counts_although_the_tool_exits_with_0(tmp_path):
    with pytest.raises(boardrun.ModelError, match="error: it went wrong"):
        run_tool([sys.executable, "-c", "print('a.mlir:1:2: error: it went wrong')"], "cannot compile", tmp_path)
    run_tool([sys.executable, "-c", "print('a.mlir:1:2: warning: error: is a name')"], "cannot compile", tmp_path)


@pytest.mark.parametrize(("variable", "value"), [("MEMORY", "10M"), ("SECONDS", "0.1")])
def test_a_limit_names_its_variable_and_no_layer(model, monkeypatch, variable, value):
    monkeypatch.setenv(f"BOARDRUN_COMPILER_{variable}", value)
    with pytest.raises(boardrun.ModelError, match=f"set BOARDRUN_COMPILER_{variable} to allow more$"):
        build.compile_model(model, TARGET)


@pytest.mark.long
def test_a_full_temporary_folder_is_named_and_no_layer(model, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    script = 'mount -t tmpfs -o size=4k none "$TMPDIR" || exit 77; head -c 4096 /dev/zero > "$TMPDIR/all"; exec "$@"'
    command = [require_program("unshare"), "-rm", "sh", "-c", script, "sh"]
    command += [BOARDRUN, "compile", model, "-d", "local", "-o", tmp_path / "net.vmfb"]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(small)}, capture_output=True, text=True)
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("this user cannot mount a file system")
    assert done.returncode == 2
    assert f"the temporary folder {small}, which is full" in done.stderr and "layers" not in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.long)])
def test_no_compiler_outlives_a_command(model, ending):
    with subprocess.Popen([BOARDRUN, "bench", model, "-d", "local"], stderr=subprocess.DEVNULL) as command:
        host = psutil.Process(command.pid)
        wait_until(lambda: compiler_below(host), seconds=120).suspend()  # so that it cannot end by itself
        family = host.children(recursive=True)
        command.send_signal(ending)
    wait_until(lambda: not any(map(is_running, family)))
