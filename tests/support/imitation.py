"""A real agent that sees a folder in place of a board's sensors, and the kernel's software clock as its PMU.

The agent's processes run `install` as they start.
"""

import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from boardrun_agent.counters import kernel_cycles, perf_event

# Like the cycle counter of a SpacemiT K1, it accepts exclude_kernel and goes on counting there.
TASK_CLOCK = perf_event.Event(type=1, config=1)
NEVER_ANSWERS = "never answers"  # as the text of a file
_IMITATED = ("/sys/class/", "/sys/devices/", "/sys/firmware/")
_GIGAHERTZ = 4


def require_task_clock():
    import pytest

    try:
        os.close(perf_event.open_event(TASK_CLOCK))
    except PermissionError:
        pytest.skip("kernel.perf_event_paranoid forbids perf_event_open")


def lay_out(root, files):
    for path, text in files.items():
        (file := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else f"{text}\n".encode())


@contextmanager
def imitating_agent(folder, *arguments):
    """The board's files are under the folder. Each use of a sensor or of known work adds a line to `touched` there."""
    from support.agents import running_agent

    require_task_clock()
    script = f"import runpy; runpy.run_path({__file__!r})['install']({str(folder)!r})"
    lay_out(folder, {"site/sitecustomize.py": script, "touched": b""})
    command = ("env", f"PYTHONPATH={folder / 'site'}", sys.executable, "-m", "boardrun_agent")
    with running_agent(folder, *arguments, command=command) as agent:
        yield agent


def install(root):
    real_open, real_difference = os.open, perf_event.difference

    def note(event, arguments):
        path = str(arguments[0]) if event == "open" else ""
        if path == kernel_cycles.PROBE_FILE or path.endswith(("/temp", "/scaling_cur_freq", "/get_throttled")):
            with Path(root, "touched").open("a") as log:
                print(path, file=log)

    def open_(path, *rest, **options):
        if str(path).startswith(_IMITATED):
            path = Path(f"{root}{path}")
            if path.is_file() and path.read_bytes().strip() == NEVER_ANSWERS.encode():
                time.sleep(3600)
        return real_open(path, *rest, **options)

    def difference(before, after):
        nanoseconds, share = real_difference(before, after)
        return _GIGAHERTZ * nanoseconds, share

    sys.addaudithook(note)
    os.open, perf_event.difference, perf_event.find_events = open_, difference, lambda _: [TASK_CLOCK]
