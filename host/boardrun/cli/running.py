"""What holds while any command runs. `--help` does without it."""

import io
import logging
import os
import signal
import sys
import threading
import warnings

import click

from boardrun.results.verification import MismatchWarning


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)


def prepare_process(context: click.Context) -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # or gRPC may log that a private agent has stopped
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold letters that the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    if threading.current_thread() is threading.main_thread():  # so that a cancelled job cleans up, as after Ctrl-C
        earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        context.call_on_close(lambda: signal.signal(signal.SIGTERM, earlier))
    log, handler = logging.getLogger("boardrun"), _NoticeHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    context.call_on_close(lambda: log.removeHandler(handler))
    context.with_resource(warnings.catch_warnings())
    warnings.simplefilter("always", MismatchWarning)  # whatever $PYTHONWARNINGS says, it changes no exit status
    warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
