"""`qemu:` addresses."""

import subprocess
import sys

import psutil
import pytest

import boardrun
from boardrun.cores.qemu import process
from boardrun.cores.qemu.machines import AARCH64
from support import require_program, wait_until
from support.boards import MATMUL, multiply, require_emulator


def has_ended(child):
    try:
        return child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("qemu:linux-m68k", "expected one of .*qemu:linux-aarch64"),
        ("qemu:linux-aarch64?cores=2", "unknown option 'cores'"),
        ("qemu:linux-aarch64?cpu=cortex-a53,pmu=off", "expected one of .*cortex-a53"),
        ("qemu:linux-aarch64?cpu=cortex-a7", "got 'cortex-a7'"),  # 32-bit
        ("qemu:linux-aarch64?cpu=", "got ''"),
    ],
)
def test_bad_addresses(address, message):
    require_program(AARCH64.qemu)
    with pytest.raises(boardrun.InputError, match=message):
        boardrun.connect(address)


def test_a_missing_program_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(boardrun.ConnectError, match=r"needs qemu-system-aarch64.*apt install qemu-system-arm"):
        boardrun.connect("qemu:linux-aarch64")


def test_a_failed_boot_shows_the_last_output(tmp_path):
    arguments = ["-M", "virt", "-kernel", str(tmp_path / "absent")]
    with (
        process.running(require_program(AARCH64.qemu), arguments) as qemu,
        pytest.raises(boardrun.ConnectError, match=r"(?s)stopped while it booted.*absent"),
    ):
        qemu.wait_for("never", 30)


def test_qemu_dies_with_a_killed_host():
    script = f"""
from boardrun.cores.qemu.process import running
with running({require_program(AARCH64.qemu)!r}, ["-M", "virt", "-S"]) as qemu:
    print(qemu.ask("info status").strip(), flush=True)
    input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert b"paused" in host.stdout.readline()
        children = psutil.Process(host.pid).children(recursive=True)
        assert any(child.name().startswith("qemu") for child in children)
        host.kill()
    wait_until(lambda: all(map(has_ended, children)))


@pytest.mark.long
def test_from_an_empty_cache_to_a_count(monkeypatch, tmp_path):
    require_emulator()
    monkeypatch.setenv("BOARDRUN_CACHE", str(tmp_path / "a cache, it's odd"))
    before = set(psutil.Process().children(recursive=True))
    with boardrun.connect("qemu:linux-aarch64?cpu=cortex-a76") as device:
        assert (device.info.cpu, device.info.cores) == ("Cortex-A76", 1)
        assert "dotprod" in device.info.features
        assert multiply(device.load(MATMUL), 128).cycle_source == "emulated"
        started = set(psutil.Process().children(recursive=True)) - before
        [qemu] = [child for child in started if child.name().startswith("qemu")]
        assert [each.laddr.ip for each in qemu.net_connections() if each.status == "LISTEN"] == ["127.0.0.1"]
    wait_until(lambda: all(map(has_ended, started)))
