"""The binding runs on the kernel's software clock here, since a build machine may have no PMU."""

import ctypes
import errno
import threading
import time
from types import SimpleNamespace

import pytest

from boardrun_agent.counters import diagnosis, emulation, kernel_cycles, meter, perf_event
from boardrun_proto.architectures import architecture_of_programs
from support.imitation import TASK_CLOCK, require_task_clock


def burn(seconds=0.05):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


@pytest.fixture
def clock_as_pmu(monkeypatch):
    require_task_clock()
    monkeypatch.setattr(perf_event, "find_events", lambda name: [TASK_CLOCK])
    monkeypatch.setattr(meter.Meter, "_kernel_note", kernel_cycles.UNKNOWN)


def test_threads_started_later_are_counted(clock_as_pmu):
    def work():
        thread = threading.Thread(target=burn)
        thread.start()
        thread.join()

    with meter.Meter() as counter:
        busy, idle = counter.count(work), counter.count(lambda: time.sleep(0.05))
    assert busy.label.source == "pmu"
    assert busy.cycles > 45e6 > 5 * idle.cycles


@pytest.mark.parametrize(
    ("trials", "note"),
    [
        ([9_000, 2_000_000, 7_000], ""),  # something else was counted once
        ([3_000_000, None, 2_900_000], kernel_cycles.IGNORED),
        ([None, 0, None], kernel_cycles.UNKNOWN),
    ],
)
def test_whether_the_kernel_is_left_out_is_judged_by_the_lowest_count(trials, note):
    assert kernel_cycles.kernel_note(trials) == note


def test_a_pmu_that_refuses_to_leave_out_the_kernel(clock_as_pmu, monkeypatch):
    def open_event(event, *, user_only):
        if user_only:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(event)

    real = perf_event.open_event
    monkeypatch.setattr(perf_event, "open_event", open_event)
    with meter.Meter() as counter:
        assert counter.count(burn).label.texts == ("pmu", "call", kernel_cycles.REFUSED)


def test_each_cluster_gets_its_own_event(tmp_path, monkeypatch):
    monkeypatch.setattr(perf_event, "PMUS", tmp_path)
    for name, type_ in (("armv8_cortex_a53", 8), ("armv8_cortex_a72", 9)):
        (tmp_path / name / "events").mkdir(parents=True)
        for file, text in {"cpus": "0", "type": f"{type_}", "events/cpu_cycles": "event=0x0011"}.items():
            (tmp_path / name / file).write_text(f"{text}\n")
    assert perf_event.find_events("cycles") == [perf_event.Event(8, 0x11), perf_event.Event(9, 0x11)]
    assert perf_event.find_events("instructions") == []


@pytest.fixture
def forbidden(monkeypatch, tmp_path):
    """A machine with a PMU that Debian's default setting forbids. Its files are in the folder."""

    def refuse(*_, **__):
        raise OSError(errno.EACCES, "Permission denied")

    (tmp_path / "cpu").mkdir()
    (tmp_path / "paranoid").write_text("3\n")
    monkeypatch.setattr(perf_event, "open_event", refuse)
    monkeypatch.setattr(perf_event, "PMUS", tmp_path)
    monkeypatch.setattr(emulation, "SYSFS", tmp_path)
    monkeypatch.setattr(diagnosis, "PARANOID", tmp_path / "paranoid")
    return tmp_path


@pytest.mark.parametrize(("hertz", "source"), [(1e9, "estimated"), (None, "unavailable")])
def test_without_a_counter(forbidden, monkeypatch, hertz, source):
    monkeypatch.setattr(meter, "clock_hertz", lambda: hertz)
    counts = meter.Meter().count(burn)
    assert (counts.label.source, counts.instructions) == (source, None)
    assert counts.label.note.endswith("sudo sysctl -w kernel.perf_event_paranoid=2")
    assert counts.cycles >= 50e6 if hertz else counts.cycles is None


@pytest.mark.parametrize(("isa", "level"), [("rv64imafdc_sscofpmf", 2), ("rv64imafdc", 1)])
def test_riscv_needs_a_lower_level_without_sscofpmf(forbidden, monkeypatch, isa, level):
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    monkeypatch.setattr(diagnosis, "cpuinfo", lambda key: [isa])
    assert meter.Meter().label.note.endswith(f"perf_event_paranoid={level}")


def test_no_command_is_given_that_would_not_help(forbidden):
    (forbidden / "paranoid").write_text("2\n")
    assert "container" in meter.Meter().label.note
    (forbidden / "cpu").rmdir()
    assert "no cycle counter" in meter.Meter().label.note


@pytest.mark.parametrize(
    ("file", "text", "source"),
    [
        ("firmware/devicetree/base/fw-cfg@9020000/compatible", "qemu,fw-cfg-mmio\0", "unavailable"),
        ("class/dmi/id/sys_vendor", "QEMU\n", "unavailable"),
        ("firmware/devicetree/base/model", "linux,dummy-virt\0", "estimated"),
    ],
)
def test_nothing_is_estimated_on_qemu(forbidden, monkeypatch, file, text, source):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(meter, "clock_hertz", lambda: 1e9)
    (forbidden / file).parent.mkdir(parents=True)
    (forbidden / file).write_text(text)
    assert meter.Meter().label.source == source


@pytest.mark.parametrize(
    ("machine", "pointer", "number"),  # the numbers are those of Linux's unistd.h and unistd-eabi.h
    [("aarch64", ctypes.c_uint64, 241), ("aarch64", ctypes.c_uint32, 364), ("armv7l", ctypes.c_uint32, 364)],
)
def test_the_system_call_is_that_of_the_program_not_the_kernel(monkeypatch, machine, pointer, number):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setitem(architecture_of_programs.__kwdefaults__, "are_32_bit", ctypes.sizeof(pointer) == 4)
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: SimpleNamespace(syscall=lambda called, *_: called.value))
    assert perf_event.open_event(TASK_CLOCK) == number
