"""The names of events on machines with two kinds of core. The numbers are those of Arm's and Intel's manuals."""

import pytest

from boardrun_agent.counters import events, perf_event
from boardrun_agent.counters.pmus import GENERIC, describe, find_events
from boardrun_proto.errors import InputError
from support.imitation import lay_out


def machine(types, listed):
    files = {"cpus": "0-3"} | {f"events/{name}": terms for name, terms in listed.items()}
    return {
        f"{pmu}/{file}": text for pmu, type_ in types.items() for file, text in (files | {"type": f"{type_}"}).items()
    }


HYBRID_INTEL = machine(
    {"cpu_atom": 10, "cpu_core": 4},
    {"cpu-cycles": "event=0x3c", "cache-misses": "event=0x2e,umask=0x41", "branch-instructions": "event=0xc4"},
)
_ARM = {"cpu_cycles": 0x11, "l1d_cache_refill": 3, "l1d_cache": 4, "br_retired": 0x21, "ll_cache_miss_rd": 0x37}
RK3588 = machine(
    {"armv8_cortex_a55": 8, "armv8_cortex_a76": 9}, {name: f"event={number:#06x}" for name, number in _ARM.items()}
) | {"armv8_cortex_a76/events/l1i_tlb": "event=0x0026", "arm_dsu_0/type": "11"}


def found(name, files):
    return [(event.type, event.config) for event in find_events(name, describe(files))]


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        (HYBRID_INTEL, "cycles", [(10, 0x3C), (4, 0x3C)]),
        (HYBRID_INTEL, "cache-misses", [(10, 0x412E), (4, 0x412E)]),
        (HYBRID_INTEL, "branches", [(10, 0xC4), (4, 0xC4)]),
        (HYBRID_INTEL, "LLC-load-misses", [(3, 0xA_0001_0002), (3, 0x4_0001_0002)]),
        (HYBRID_INTEL, "page-faults", [(1, 2)]),
        (HYBRID_INTEL | {"cpu_atom/cpus": "\n"}, "cache-misses", [(0, 3)]),  # those cores are turned off
        (HYBRID_INTEL, "l1d_cache", []),
        (RK3588, "cache-misses", [(8, 3), (9, 3)]),
        (RK3588, "L1-dcache-loads", [(8, 4), (9, 4)]),
        (RK3588, "LLC-load-misses", [(8, 0x37), (9, 0x37)]),
        (RK3588, "branches", [(8, 0x21), (9, 0x21)]),
        (RK3588, "br_retired", [(8, 0x21), (9, 0x21)]),
        (RK3588, "iTLB-loads", []),  # one cluster lacks it
        ({}, "L1-dcache-load-misses", [(3, 0x10000)]),
        ({}, "l1d_cache", []),
    ],
)
def test_a_name(files, name, expected):
    assert found(name, files) == expected


@pytest.mark.parametrize("files", [HYBRID_INTEL, RK3588])
def test_no_hardware_event_is_counted_on_one_cluster_alone(files):
    for name, generic in GENERIC.items():
        assert len(set(found(name, files))) in ((1,) if generic.type == 1 else (0, 2)), name


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("event=0x3c,edge,cmask=2", [(4, 0x204003C)]),
        ("event=0xcd,umask=0x1,ldlat=3", []),
        ("event=?", []),
        ("event=0x13c", []),
        ("", []),
    ],
)
def test_terms_go_where_the_format_says(terms, expected):
    formats = {"event": "config:0-7", "edge": "config:18", "cmask": "config:24-31", "ldlat": "config1:0-15"}
    files = machine({"cpu_core": 4}, {"mine": terms}) | {f"cpu_core/format/{k}": v for k, v in formats.items()}
    assert found("mine", files) == expected


def test_this_machines_files_are_read_and_a_lack_is_named(tmp_path, monkeypatch):
    lay_out(tmp_path, RK3588)
    monkeypatch.setattr(perf_event, "PMUS", tmp_path)
    assert [event.type for event in perf_event.find_events("L1-dcache-load-misses")] == [8, 9]
    with pytest.raises(InputError, match="cannot count iTLB-loads: one of this device's kinds of core"):
        events.EventCounters(["iTLB-loads"], user_only=True)
