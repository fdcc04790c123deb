"""The binding runs on the kernel's software clock here, since a build machine may have no PMU."""

import errno
import os
import threading
import time

import pytest

from boardrun_agent.counters import meter, perf_event

TASK_CLOCK = perf_event.Event(type=1, config=1)


def burn(seconds=0.05):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def test_threads_started_later_are_counted(monkeypatch):
    try:
        os.close(perf_event.open_event(TASK_CLOCK))
    except PermissionError:
        pytest.skip("kernel.perf_event_paranoid forbids perf_event_open")
    monkeypatch.setattr(perf_event, "find_events", lambda name: [TASK_CLOCK])

    def work():
        thread = threading.Thread(target=burn)
        thread.start()
        thread.join()

    with meter.Meter() as counter:
        busy, idle = counter.count(work), counter.count(lambda: time.sleep(0.05))
    assert busy.label.source == "pmu"
    assert busy.cycles > 45e6 > 5 * idle.cycles


def test_each_cluster_gets_its_own_event(tmp_path, monkeypatch):
    monkeypatch.setattr(perf_event, "PMUS", tmp_path)
    for name, type_ in (("armv8_cortex_a53", 8), ("armv8_cortex_a72", 9)):
        (tmp_path / name / "events").mkdir(parents=True)
        for file, text in {"cpus": "0", "type": f"{type_}", "events/cpu_cycles": "event=0x0011"}.items():
            (tmp_path / name / file).write_text(f"{text}\n")
    assert perf_event.find_events("cycles") == [perf_event.Event(8, 0x11), perf_event.Event(9, 0x11)]
    assert perf_event.find_events("instructions") == []


@pytest.mark.parametrize(("hertz", "source"), [(1e9, "estimated"), (None, "unavailable")])
def test_without_a_counter(monkeypatch, hertz, source):
    def forbidden(*_, **__):
        raise OSError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(perf_event, "open_event", forbidden)
    monkeypatch.setattr(meter, "clock_hertz", lambda: hertz)
    counts = meter.Meter().count(burn)
    assert (counts.label.source, counts.instructions) == (source, None)
    assert "sysctl kernel.perf_event_paranoid" in counts.label.note
    assert counts.cycles >= 50e6 if hertz else counts.cycles is None
