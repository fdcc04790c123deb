"""A suite as JUnit XML: a testsuite for each device, and a testcase for each case on it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from boardrun.lab.outcome import Cell, SuiteOutcome
from boardrun.util.output_files import OutputFiles
from boardrun_proto.text import printable


def write_junit(path: Path, outcome: SuiteOutcome) -> None:
    root = Element("testsuites", _totals(outcome.cells), name=_text(outcome.name))
    by_device: dict[str, list[Cell]] = {device: [] for device in outcome.devices}
    for cell in outcome.cells:
        by_device[cell.case.device].append(cell)
    for device, cells in by_device.items():
        suite = SubElement(root, "testsuite", _totals(cells), name=_text(device), timestamp=outcome.finished)
        for cell in cells:
            _add_case(suite, cell)
    ElementTree.indent(root)
    with OutputFiles() as files, files.open(path) as file:
        ElementTree.ElementTree(root).write(file, "utf-8", xml_declaration=True)


def _totals(cells: Sequence[Cell]) -> dict[str, str]:
    statuses, seconds = Counter(cell.status for cell in cells), sum(cell.case.seconds for cell in cells)
    counts = {"tests": len(cells), "failures": statuses["failed"], "errors": statuses["error"]}
    return {name: str(count) for name, count in counts.items()} | {"time": f"{seconds:.3f}"}


def _add_case(suite: Element, cell: Cell) -> None:
    case = cell.case
    test = SubElement(
        suite, "testcase", classname=_text(case.device), name=_text(case.name), time=f"{case.seconds:.3f}"
    )
    if benchmark := case.benchmark:
        median, properties = benchmark.median, SubElement(test, "properties")
        figures = {"cycles": median.cycles, "instructions": median.instructions, "usecs": median.usecs}
        labels = {"cycle_source": benchmark.cycle_source, "cycle_scope": benchmark.cycle_scope, "ran_on": case.ran_on}
        for name, value in (figures | labels).items():
            if value is not None:
                SubElement(properties, "property", name=name, value=_text(str(value)))
    if cell.status != "passed":
        tag, message = "failure" if cell.status == "failed" else "error", _text(cell.message)
        SubElement(test, tag, message=message.partition("\n")[0]).text = message
    elif cell.message:
        SubElement(test, "system-out").text = _text(cell.message)


def _text(text: str) -> str:
    return printable(text, keep="\t\n\r")
