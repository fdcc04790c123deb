"""The functions that the reference's process is called for. It holds the Framework of one model at a time."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from boardrun.formats.framework import Framework
from boardrun.formats.graph import Graph

_framework: Framework | None = None


def open_model(folder: str, path: Path, function: str) -> tuple[str, Graph, Sequence[str]]:
    """Makes the Framework of the format in that folder, and returns its name, its graph and its opinions."""
    global _framework
    opened: Framework = import_module(f"{folder}.reference").Framework(path, function)
    _framework = opened
    return opened.name, opened.graph, opened.opinions


def ask(method: str, *arguments: object) -> Any:
    """Calls a method of the Framework that was opened last."""
    return getattr(_framework, method)(*arguments)
