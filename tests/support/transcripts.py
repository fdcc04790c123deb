"""Runs the `console` blocks of a page in one shell, and compares what they print with the page.

`...` stands for any lines, or for any text inside a line. A count may be a tenth off, since a new release of a compiler
or an exporter moves it. Versions and rounding errors may be anything.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

_END = "--- the command has ended ---"
_NUMBER = re.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)*(?:e-\d+)?(?=x?(?!\w))")
_FILE = re.compile(r"(?:#|//) ([\w.-]+\.(?:py|toml|c|txt|cmake))\n")
_ROUNDING_ERROR = 0.01
_PROGRAMS = Path(sys.executable).parent


@dataclass(frozen=True)
class Step:
    command: str
    shown: list[str]
    printed: list[str]


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def run_page(text, folder, programs=_PROGRAMS):
    """Every command must succeed. A block that starts with a file's name, as a comment, is first saved as that file."""
    for block in blocks(text, "(?:python|toml|c|cmake)"):
        if name := _FILE.match(block):
            (folder / name[1]).write_text(block)
    shown = [part.splitlines() for block in blocks(text, "console") for part in re.split(r"(?m)^\$ ", block)[1:]]
    script = "".join(f"{command}\necho '{_END}'\n" for command, *_ in shown)
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    for name in ("MAKEFLAGS", "MAKELEVEL"):  # a reader's shell was not started by `make test`
        environment.pop(name, None)
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    *printed, rest = done.stdout.split(f"{_END}\n")
    assert done.returncode == 0, f"{shown[len(printed)][0]}\n{rest}{done.stderr[-3000:]}"
    return [Step(command, lines, text.splitlines()) for (command, *lines), text in zip(shown, printed, strict=True)]


def check(steps, any_numbers_in=()):
    """Lines that start with one of `any_numbers_in` depend on the host's speed."""
    assert steps
    if wrong := [step for step in steps if not matches(step.shown, step.printed, any_numbers_in)]:
        reports = ("\n".join([f"$ {step.command}", *step.printed, "The page shows:", *step.shown]) for step in wrong)
        pytest.fail("\n\n".join(reports))


def matches(shown, printed, any_numbers_in=()):
    if not shown:
        return not printed
    first, *rest = shown
    if first == "...":
        return any(matches(rest, printed[skipped:], any_numbers_in) for skipped in range(len(printed) + 1))
    if not (printed and _is_same_line(first, printed[0], first.startswith(any_numbers_in))):
        return False
    return matches(rest, printed[1:], any_numbers_in)


def _is_same_line(shown, printed, takes_any_numbers):
    shown, printed = (" ".join(line.split()) for line in (shown, printed))
    texts = (re.escape(text).replace(re.escape("..."), ".*") for text in _NUMBER.split(shown))
    if not (found := re.fullmatch(f"({_NUMBER.pattern})".join(texts), printed)):
        return False
    return takes_any_numbers or all(map(_is_near, _NUMBER.findall(shown), found.groups()))


def _is_near(shown, printed):
    if shown.count(".") > 1 or printed.count(".") > 1:
        return shown.count(".") == printed.count(".")
    expected, actual = (float(text.replace(",", "")) for text in (shown, printed))
    return abs(actual - expected) <= expected / 10 or (0 < expected < _ROUNDING_ERROR and actual < _ROUNDING_ERROR)
