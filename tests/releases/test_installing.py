"""What users install, in fresh environments outside the checkout."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import boardrun
from support import REPOSITORY, require_core_emulators, require_program
from support.agents import running_agent
from support.environments import environment, uv
from support.modules import BASICS, FOUR, SQUARE
from support.ssh_servers import openssh_server

pytestmark = pytest.mark.long
OLDEST_FOR_THE_AGENT = ["grpcio==1.51.1", "protobuf==4.21.12", "numpy==1.26.0", "iree-base-runtime==3.14.*"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    uv("build", f"--python={sys.executable}", "--out-dir", folder := tmp_path_factory.mktemp("dist"), REPOSITORY)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{REPOSITORY.as_uri()}", "sdist file": sdist}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with openssh_server(tmp_path_factory.mktemp("sshd")) as running:
        yield running


@pytest.mark.parametrize(
    ("source", "python", "resolution"),
    [
        ("wheel", sys.executable, "highest"),
        ("sdist", sys.executable, "highest"),
        ("git", sys.executable, "highest"),
        ("wheel", "python3.11", "lowest-direct"),
        ("wheel", "python3.14", "highest"),
    ],
    ids=["wheel", "sdist", "git", "oldest dependencies", "newest Python"],
)
def test_an_installed_release_runs_a_model(built, server, tmp_path, source, python, resolution):
    require_core_emulators()
    wanted = [f"boardrun[all] @ {built[source]}"]
    if resolution != "highest":  # it applies only to what is named here
        wanted += ["--all-extras", f"--requirements={REPOSITORY / 'pyproject.toml'}", "--only-binary=:all:"]
    programs = environment(tmp_path / "env", require_program(python), *wanted, f"--resolution={resolution}")
    (tmp_path / "square.mlir").write_bytes(SQUARE.read_bytes())
    for device in ("local", server.address, "qemu:riscv64"):
        command = [
            programs / "boardrun",
            "run",
            "square.mlir",
            "-d",
            device,
            "--input=4xf32=3",
            "--expected-output=4xf32=9",
        ]
        empty_cache = os.environ | {"BOARDRUN_CACHE": str(tmp_path / "cache")}
        assert "1 output matches" in subprocess.check_output(command, cwd=tmp_path, env=empty_cache, text=True)


def test_the_sdist_holds_only_the_project(built):
    tracked = subprocess.check_output(["git", "ls-files"], cwd=REPOSITORY, text=True).splitlines()
    with tarfile.open(built["sdist file"]) as archive:
        assert {name.partition("/")[2] for name in archive.getnames()} - set(tracked) == {"PKG-INFO"}


def test_the_agent_on_its_oldest_python_and_dependencies(tmp_path):
    python = environment(tmp_path / "env", require_program("python3.10"), *OLDEST_FOR_THE_AGENT) / "python"
    packages = os.pathsep.join(str(Path(REPOSITORY, folder)) for folder in ("proto", "device_agent"))
    command = ["env", f"PYTHONPATH={packages}", python, "-m", "boardrun_agent"]
    with running_agent(tmp_path, command=command) as agent, agent.connect() as device:
        assert device.info.versions["python"].startswith("3.10.")
        model = device.load(BASICS)
        assert model.run(FOUR, FOUR, function="mul").outputs[0].tolist() == [1, 4, 9, 16]
        assert len(model.benchmark(FOUR, FOUR, function="mul", runs=3).samples) == 3
        assert len(model.profile(FOUR, FOUR, function="mul").kernels) == 1
        with pytest.raises(boardrun.DeadlineError):
            model.run([2**30], function="spin", timeout=0.1)
