"""report.html, as a parser sees it."""

from dataclasses import replace

import pytest
from bs4 import BeautifulSoup

from boardrun.lab.html_report import write_report
from boardrun.lab.outcome import Cell, SuiteOutcome
from boardrun.results.case import Case
from boardrun.results.comparison import compare_cases
from support.results import made_case


def cell(device, cycles, old=None, **fields):
    case = replace(made_case(cycles, **fields), device=device)
    baseline = old and replace(made_case(old, **fields), device=device)
    return Cell(case, compare_cases([baseline], [case], 2)[0] if baseline else None)


@pytest.fixture
def page(tmp_path):
    def page(*cells, name="nightly"):
        devices = list(dict.fromkeys(each.case.device for each in cells))
        with (tmp_path / "report.html").open("wb") as file:
            write_report(file, SuiteOutcome(name, devices, cells, "2026-01-01T00:00:00"))
        return BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")

    return page


def details(page):
    """What each cell of the matrix says, and the text that it links to."""
    return [(link.text, page.select_one(link["href"]).text) for link in page.select(".matrix a")]


def test_a_case_that_could_not_be_judged_is_not_called_slower(page):
    ((mark, text),) = details(page(cell("once", [100], old=[100])))
    assert mark == "✗ not judged" and "could not be judged" in text


def test_the_matrix_links_to_counts_changes_and_failures(page):
    found = page(
        cell("same", [100] * 9, old=[100] * 9),
        cell("slow", [1500] * 9, old=[1000] * 9),
        Cell(Case("net.onnx", "", "wrong", None, "failed", "expected 8\ngot 9"), None),
        Cell(Case("net.onnx", "", "tag:arm", None, "error", "lost", ran_on="rpi5"), None),
    )
    marks, texts = zip(*details(found), strict=True)
    assert marks == ("✓ passed", "✗ slower", "✗ failed", "! error")
    for text, words in zip(texts, ["median of 9", "rose by 50.0%", "expected 8\ngot 9", "on rpi5"], strict=True):
        assert words in text
    assert "+50.00% (+50.00% to +50.00%)regression" in found.select_one("#count1").text
    assert "left:66.7%" in found.select_one("#count1 .old")["style"]
    assert all(found.select(link["href"]) for link in found("a"))


def test_only_counts_of_one_kind_share_a_scale(page):
    found = page(
        cell("a", [400, 400]),
        cell("b", [100]),
        cell("c", [7000, 7000], source="estimated"),
        cell("d", [9, 9], scope="process"),
        cell("e", [None], source="unavailable", usecs=12.5),
        cell("f", [None], source="unavailable", usecs=12.5, emulated=True),
    )
    widths = [[bar["style"] for bar in chart.select(".bar")] for chart in found.select(".chart")]
    assert widths == [["width:100.0%", "width:25.0%"], ["width:100.0%"], ["width:100.0%"], []]
    assert [each.text for each in found.select("td.number")] == ["400", "100", "9", "~7,000", *["unavailable"] * 2]
    texts = [text for _, text in details(found)]
    assert ["one cold call" in text for text in texts[:3]] == [False, True, False]
    assert ["12.5 µs" in text for text in texts[4:]] == [True, False]  # an emulator's time means nothing


def test_each_board_of_a_tag_has_its_conditions_and_failing_cases_come_first(page):
    first, second = (made_case([5], name, cpu=cpu) for name, cpu in (("good", "cortex-a76"), ("bad", "cortex-a53")))
    found = page(
        Cell(replace(first, device="tag:arm", ran_on="rpi5"), None),
        Cell(replace(second, device="tag:arm", ran_on="rpi3", status="failed"), None),
    )
    assert [each.text for each in found.select(".matrix tbody th")] == ["bad", "good"]
    boards = [(board.h3.text, board.dd.text) for board in found.select(".boards article")]
    assert boards == [("tag:arm on rpi5", "aarch64 cortex-a76"), ("tag:arm on rpi3", "aarch64 cortex-a53")]


def test_names_and_messages_stay_text(page):
    def with_text(text):
        labels = {"name": text, "source": text, "scope": text, "cpu": text, "versions": {text: text}}
        made = cell(text, [5, 5], old=[5, 5], **labels)
        benchmark = replace(made.case.benchmark, warnings=(text,), cycle_note=text)
        case = replace(made.case, benchmark=benchmark, status="failed", message=text, ran_on=f"{text}2")
        return page(Cell(case, replace(made.change, notes=(text,))), name=text)

    markup = "\"'></title></pre><script src=x></script>&amp; {{ 1 }} é"
    found, plain = with_text(f"{markup}\0\x1b\u202e\udc80"), with_text("plain")
    assert [(tag.name, list(tag.attrs)) for tag in found()] == [(tag.name, list(tag.attrs)) for tag in plain()]
    for place in ("h1", ".matrix tbody th", ".matrix thead b", "pre", ".remark", "details p", "dd"):
        assert rf"{markup}\x00\x1b\u202e\udc80" in found.select_one(place).text
    assert not found.select("script, link, [src]")
    assert "url(" not in found.style.text
