"""Keeps control codes out of all that a command prints.

Names of tensors, layers, devices and other users come from files and peers. A terminal would obey the codes in them,
and so let them hide a verdict, retitle the window or write to the clipboard.
"""

import io
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from boardrun_proto.text import without_controls


class _PlainText:
    """A text stream that spells out the control codes that are written to it."""

    # It takes any letter. Click would write to the bytes beneath a stream that says "ascii", and so pass the filter.
    encoding = "utf-8"

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(without_controls(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def plain_text() -> Iterator[None]:
    """Filters standard output and standard error."""
    with redirect_stdout(_filtered(sys.stdout)), redirect_stderr(_filtered(sys.stderr)):
        yield


def unfiltered(stream: TextIO) -> TextIO:
    """Returns the stream beneath the filter, for a progress bar, which must move the cursor."""
    return stream.stream if isinstance(stream, _PlainText) else stream


@contextmanager
def keeping_filter(bar: AbstractContextManager[object]) -> Iterator[None]:
    """Shows a progress bar. That puts its own stream in the place of standard error, which needs the filter too."""
    was_filtered = isinstance(sys.stderr, _PlainText)
    with bar, redirect_stderr(_filtered(sys.stderr) if was_filtered else sys.stderr):
        yield


def _filtered(stream: TextIO | None) -> TextIO | None:
    if stream is None:  # the shell closed it
        return None
    if isinstance(stream, io.TextIOWrapper):  # a name may hold letters that the terminal's encoding lacks
        stream.reconfigure(errors="backslashreplace")
    return cast(TextIO, _PlainText(stream))
