"""The host's one cache, and each kind of thing in it."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import boardrun
from boardrun.util import cache, cache_room
from boardrun.util.digests import disk_digest
from support import require_core_emulators
from support.modules import FOUR, SQUARE
from support.ssh_servers import openssh_server


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("BOARDRUN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entry(key, kind="modules", size=1000, built=None):
    def build(result, _):
        time.sleep(0.02)
        (result / "file").write_bytes(b"x" * size)
        if built is not None:
            built.append(key)

    return cache.cached(kind, key, "", build)


def age(path, hours):
    os.utime(path, (time.time() - hours * 3600,) * 2)


@pytest.mark.parametrize("name", ["file", "checksums.json"])
@pytest.mark.parametrize("damage", [b"", b"y" * 1000, b"[]", b"{}", None], ids=lambda damage: str(damage)[:6])
def test_a_damaged_entry_is_built_again_once(name, damage):
    built, path = [], entry("a") / name
    path.unlink() if damage is None else path.write_bytes(damage)
    with ThreadPoolExecutor() as threads:
        found = set(threads.map(lambda _: (entry("a", built=built) / "file").read_bytes(), range(3)))
    assert (found, built) == ({b"x" * 1000}, ["a"])


def test_a_failed_build_leaves_no_entry(root):
    with pytest.raises(ZeroDivisionError):
        cache.cached("qemu", "a", "", lambda result, _: (result / "file").write_text(str(1 / 0)))
    assert not list(root.glob("qemu/*/"))


def test_the_least_recently_used_goes_first_whatever_its_kind(root, monkeypatch):
    monkeypatch.setattr(cache_room, "MAX_BYTES", 2500)
    (root / "qemu").mkdir(parents=True)
    (not_ours := root / "qemu/my-machine.qcow2").touch()
    age(not_ours, 9)
    age(first := entry("a", "offload"), 3)
    age(second := entry("b", "bundles"), 2)
    entry("a", "offload")
    third = entry("c")
    assert [path.exists() for path in (first, second, third, not_ours)] == [True, False, True, True]
    entry("d")  # over the bound, but all three may be in use
    assert first.exists() and third.exists()


def test_a_miss_does_not_look_at_other_entries(monkeypatch):
    entry("a")
    listed = []
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    added = entry("b")
    assert str(added) in listed
    assert str(added.parent) not in listed


@pytest.mark.parametrize("ledger", [None, b"", b"{}", b"[0, 1]", b"[0, 1e30]", b'["x", 1]'])
def test_a_cache_with_a_lost_or_stale_ledger_is_counted_again(root, monkeypatch, ledger):
    age(first := entry("a"), 2)
    age(second := entry("b"), 1)
    (root / "ledger.json").unlink()
    if ledger is not None:
        (root / "ledger.json").write_bytes(ledger)
    monkeypatch.setattr(cache_room, "MAX_BYTES", 2500)
    entry("c")
    assert (first.exists(), second.exists()) == (False, True)


def test_a_killed_build_is_cleared_by_a_later_one_and_a_slow_one_is_not(root):
    program = "import os; from boardrun.util.cache import cached; cached('qemu', 1, '', lambda *_: os._exit(9))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9

    def build_slowly(_, scratch):
        assert len(list(root.glob("qemu/*/"))) == 2
        for path in root.glob("qemu/*"):
            age(path, 1)
        entry("another")
        assert list(root.glob("qemu/*/")) == [scratch]

    cache.cached("qemu", 2, "", build_slowly)


def test_a_disks_checksum_sees_data_and_size_but_not_holes(tmp_path):
    def digest(writes, size=1 << 30):
        with (tmp_path / "disk.img").open("wb") as file:
            file.truncate(size)
            for offset, data in writes.items():
                os.pwrite(file.fileno(), data, offset)
        return disk_digest(tmp_path / "disk.img")

    sound = digest({70_000: b"a"})
    assert digest({0: bytes(1 << 20), 70_000: b"a"}) == sound
    others = [digest({70_000: b"b"}), digest({70_000 + (1 << 20): b"a"}), digest({70_000: b"a"}, 1 << 29), digest({})]
    assert len({sound, *others}) == 5


def square_on(address):
    with boardrun.connect(address) as device:
        return device.load(SQUARE).run(FOUR).outputs[0].tolist()


@pytest.mark.slow
@pytest.mark.timeout(120)
@pytest.mark.long
def test_an_emptied_monitor_routines_and_module_are_built_again(root):
    require_core_emulators()
    square_on("qemu:riscv32")
    for name in ("monitor-bare-riscv32", "routines-riscv32*.ll", "routines-riscv32*.bc", "module.vmfb"):
        (path,) = root.rglob(name)
        path.write_bytes(b"")
    assert square_on("qemu:riscv32") == [1, 4, 9, 16]


@pytest.mark.slow
@pytest.mark.long
def test_a_truncated_bundle_is_packed_again(root, tmp_path):
    with openssh_server(tmp_path) as server:
        square_on(server.address)
        (archive,) = root.rglob("*.tar.gz")
        os.truncate(archive, archive.stat().st_size // 2)
        assert square_on(f"{server.address}&dir=another") == [1, 4, 9, 16]


def test_a_new_cache_is_closed_to_other_users(tmp_path, monkeypatch):
    monkeypatch.setenv("BOARDRUN_CACHE", str(tmp_path / "new"))
    assert cache.cache_folder("modules").parent.stat().st_mode & 0o077 == 0
