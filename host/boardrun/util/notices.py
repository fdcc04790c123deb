"""The host's one logger, and the subject that starts its lines while several devices are at work."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from boardrun_proto.text import printable, without_controls

log = logging.getLogger("boardrun")
_subject = ContextVar("subject", default="")


@contextmanager
def notices_about(subject: str | None) -> Iterator[None]:
    """Starts each line that this thread logs with those words. None keeps the present ones."""
    earlier = _subject.set(_subject.get() if subject is None else subject)
    try:
        yield
    finally:
        _subject.reset(earlier)


def _name_subject(record: logging.LogRecord) -> bool:
    if (subject := _subject.get()) and not (message := record.getMessage()).startswith(f"{subject}: "):
        record.msg, record.args = "%s: %s", (printable(subject), message)
    return True


def _escape_controls(record: logging.LogRecord) -> bool:
    """A program's own handlers get these lines too, and may write them to a terminal."""
    message = record.getMessage()
    if (plain := without_controls(message)) != message:
        record.msg, record.args = "%s", (plain,)
    return True


log.addFilter(_name_subject)
log.addFilter(_escape_controls)
