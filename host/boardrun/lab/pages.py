"""Writes an HTML page from a template, in which whatever a user named stays text."""

from functools import cache
from typing import BinaryIO

import jinja2
from markupsafe import Markup

from boardrun.results import formatting
from boardrun_proto.text import printable


def write_page(file: BinaryIO, template: str, **values: object) -> None:
    file.writelines(piece.encode() for piece in _environment().get_template(template).generate(**values))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("boardrun.lab"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        cycles=formatting.format_cycles,
        percent=formatting.format_percent,
        counting=formatting.describe_counting,
        thresholds=formatting.format_thresholds,
    )
    return environment


def _as_text(value: object) -> object:
    """Escaping leaves control characters, which a browser hides or obeys, and surrogates, which UTF-8 cannot hold."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
