"""Verdicts, refusals and what `boardrun compare` prints."""

import json
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from boardrun.results.benchmark import Readings, Sample
from boardrun.results.comparison import compare_cases
from boardrun.results.results_file import write_results
from support.commands import cli
from support.results import made_case

EXACT = {"source": "emulated", "scope": "kernels", "emulated": True}


def steady(cycles, **changes):
    return made_case([cycles + offset for offset in (-1, 0, 1) * 10], **changes)


def one(old, new):
    (comparison,) = compare_cases([old], [new], threshold=2)
    return comparison


@pytest.fixture
def compare(tmp_path):
    def run(old, new, *arguments, **options):
        write_results(tmp_path / "old.json", old)
        write_results(tmp_path / "new.json", new)
        return cli("compare", tmp_path / "old.json", tmp_path / "new.json", *arguments, **options)

    return run


@pytest.mark.parametrize(
    ("cycles", "arguments", "verdict", "status"),
    [
        (10300, [], "regression", 1),
        (10200, [], "within threshold", 0),
        (10100, ["--threshold=0.5"], "regression", 1),
        (10100, ["--threshold=0"], "regression", 1),
        (10000, [], "within threshold", 0),
        (9000, [], "improvement", 0),
    ],
)
def test_status_follows_the_threshold(compare, cycles, arguments, verdict, status):
    printed = compare([steady(10000)], [steady(cycles)], "--json", *arguments, status=status).stdout
    (case,) = json.loads(printed)["cases"]
    assert (case["verdict"], case["old"], case["new"]) == (verdict, 10000, cycles)
    assert case["interval_percent"][0] < case["change_percent"] == cycles / 100 - 100 < case["interval_percent"][1]


def test_noise_that_could_hide_a_change_is_no_all_clear():
    assert one(made_case([900, 1000, 1100]), made_case([950, 1050, 1150])).verdict == "no clear change"


def test_a_single_sample_is_judged_only_if_it_is_exact():
    for labels in ({}, EXACT | {"scope": "call"}):
        found = one(made_case([100], **labels), steady(200, **labels))
        assert (found.verdict, found.change_percent, found.interval_percent) == ("no verdict", 100, None)
    found = one(made_case([100], **EXACT), made_case([103], **EXACT))
    assert (found.verdict, found.interval_percent) == ("regression", (3, 3))


def test_one_sample_under_an_emulated_linux_is_not_exact():
    linux = EXACT | {"versions": {"kernel": "6.1.0"}}
    assert one(made_case([100], **linux), made_case([103], **linux)).verdict == "no verdict"
    bare = linux | {"cpu": "RV64GC, emulated"}
    assert one(made_case([100], **bare), made_case([103], **bare)).verdict == "regression"


def loaded(*medians, empty_call=1.0, **labels):
    case = made_case([value for median in medians for value in (median - 1, median, median + 1)], **labels)
    changes = {"loads": (3,) * len(medians), "empty_call": Sample(None, None, empty_call)}
    return replace(case, benchmark=replace(case.benchmark, **changes))


def test_the_interval_lies_between_loads():
    assert one(loaded(1000, 1001, 5000, 999, 1002), loaded(2000, 2001, 2002, 9000, 1999)).verdict == "regression"
    found = one(loaded(*[1000] * 6, *[2000] * 4), loaded(*[1000] * 4, *[2000] * 6))  # as on two kinds of core
    assert (found.verdict, found.too_noisy) == ("no clear change", True)
    found = one(loaded(*range(1000, 1050, 10)), loaded(*range(1010, 1060, 10)))
    assert (found.verdict, found.too_noisy) == ("no clear change", False)


def test_a_time_that_rose_with_that_of_an_empty_call_is_no_regression():
    for source, verdict in (("estimated", "no clear change"), ("pmu", "regression")):
        old, new = loaded(*[1000] * 5, source=source), loaded(*[1150] * 5, empty_call=1.16, source=source)
        assert one(old, new).verdict == verdict


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ([], "is missing"),
        ([steady(100, name="b"), replace(steady(1, name="new"), status="failed")], "does not pass"),
        ([made_case([100], "b")], "could not be judged"),
        ([made_case([50, 100, 400], "b")], "could not be judged"),
        ([steady(100, name="b"), steady(1, name="new")], ""),
        ([replace(steady(100, name="b"), status="failed", expect_failure=True)], ""),
    ],
)
def test_strict(compare, others, message):
    old, new = [steady(100), steady(100, name="b")], [steady(100), *others]
    compare(old, new)
    assert message in compare(old, new, "--strict", status=bool(message)).stderr


def test_a_function_without_kernels(compare):
    idle, busy = [made_case([0, 0], **EXACT)], [made_case([50, 50], **EXACT)]
    assert "+0.00%" in compare(idle, idle).stdout
    assert "-100.00%" in compare(busy, idle).stdout
    assert json.loads(compare(idle, busy, "--json", status=1).stdout)["cases"][0]["change_percent"] == "Infinity"
    assert one(made_case([0, 5]), made_case([5, 6])).verdict == "no verdict"


def test_times_are_compared_only_without_cycles_and_without_an_emulator():
    def timed(usecs, **conditions):
        return made_case([None] * 5, source="unavailable", usecs=usecs, **conditions)

    found = one(timed(10), timed(20))
    assert (found.metric, found.verdict, found.change_percent) == ("usecs", "regression", 100)
    found = one(timed(10), timed(20, emulated=True))
    assert (found.metric, found.verdict, found.change_percent) == (None, "no verdict", None)
    assert one(steady(1000, usecs=10), steady(1000, usecs=20)).change_percent == 0
    assert one(steady(1000), made_case([None] * 5)).change_percent is None


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"source": "estimated"}, "cycle_source changed from pmu to estimated"),
        ({"scope": "process"}, "cycle_scope changed from call to process"),
        ({"arch": "riscv64"}, "arch changed from aarch64 to riscv64"),
        ({"cpu": "cortex-a53"}, "cpu changed from cortex-a76 to cortex-a53"),
        ({"features": ("neon", "sve")}, "features changed: removed dotprod; added sve"),
        ({"vector_bits": 256}, "vector_bits changed from 128 to 256"),
    ],
)
def test_unlike_counts_are_refused(compare, change, reason):
    result = compare([steady(1000), steady(100, name="b")], [steady(2000, **change), steady(300, name="b")], status=2)
    assert reason in result.stderr
    assert "2,000" not in result.stdout and "+200.00%" in result.stdout


def test_changed_conditions_are_pointed_out():
    old = steady(1000, before=Readings("performance", 2.4e9))
    changes = {"module_sha256": "cd" * 32, "compile_flags": ("--one", "--two"), "versions": {"iree": "3.15.0"}}
    changes |= {"inputs": ("float32[8]",), "threads": 4, "cpus": (2, 3), "cold": True, "engine": "tools"}
    assert set(one(old, steady(1000, before=Readings("powersave", 6e8), **changes)).notes) == {
        "module changed from abababababab to cdcdcdcdcdcd",
        "compile_flags changed: added --two",
        "version of iree changed from 3.14.0 to 3.15.0",
        "inputs changed from (float32[4]) to (float32[8])",
        "threads changed from 1 to 4",
        "cpus changed from () to (2, 3)",
        "cold changed from False to True",
        "engine changed from native to tools",
        "governor changed from performance to powersave",
        "frequency changed from 2,400 MHz to 600 MHz",
    }
    assert not one(old, steady(1000, before=Readings("performance", 2.399e9), features=("neon", "dotprod"))).notes


def test_cases_that_are_lone_or_failed(compare):
    failed = replace(steady(5000), status="failed", message="wrong output")
    printed = compare([steady(1000), steady(9, name="gone")], [failed, steady(9, name="fresh")], status=1).stdout
    assert "the new case failed: wrong output" in printed and "5,000" not in printed
    assert "1 broken, 1 removed, 1 added" in printed
    assert "has fresh (main) on ssh://pi@rpi5" in compare([steady(9)], [steady(9, name="fresh")], status=2).stderr


@pytest.mark.parametrize("name", ["a|b", r"a\|b", "`x`` *y*", "<img src=x> [a](b) @team &amp;", "end\\"])
def test_names_stay_text_in_markdown(compare, name):
    old, new = steady(1000, name=name, source="estimated"), steady(1000, name=name, source="estimated", engine=name)
    blocks = MarkdownIt("commonmark").enable("table").parse(compare([old], [new], "--markdown").stdout)
    spans = [span for block in blocks for span in block.children or () if span.content or span.type != "text"]
    assert {span.type for span in spans} == {"text", "code_inline"}
    assert {name, "~1,000", f"engine changed from native to {name}"} <= {span.content for span in spans}
    assert sum(block.type == "td_open" for block in blocks) == 9


def test_names_are_safe_on_any_terminal(compare):
    cases = [steady(1000, name="模\n\x1b[2J")]
    assert r"\u6a21\n\x1b[2J" in compare(cases, cases, charset="latin-1").stdout


def test_both_spellings_of_an_accent_are_one_name():
    assert one(steady(1000, name="n\u00e9"), steady(2000, name="ne\u0301")).verdict == "regression"
