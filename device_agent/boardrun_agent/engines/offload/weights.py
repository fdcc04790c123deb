"""Weights go to the core once, and IREE is made to bind them where their copies here lie."""

import ctypes
import mmap
import zlib
from typing import Any

import iree.runtime as rt

from boardrun_agent.engines.offload.monitor import ALIGNMENT, Command, Monitor
from boardrun_agent.engines.offload.placing import Span
from boardrun_proto.core import Core


def make_resident(monitor: Monitor, core: Core, memory: mmap.mmap, name: str) -> Span:
    """Copies `memory` to the core. A Linux board keeps it under `name`, so that it crosses the link once."""
    size = len(memory)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    span = Span(start, start + size, monitor.allocate(size), memory)
    if core.is_bare:
        monitor.write(span.on_core, span.view())
        monitor.flush()  # before the module is patched
        return span
    file, place = f"{core.store}/{name}", (span.on_core, size)
    # The name is a hash of the content. The checksum finds a file that was torn or has decayed.
    is_stored = monitor.perform(Command.LOAD_FILE, file, *place) == size
    if not (is_stored and monitor.perform(Command.CHECKSUM, "", *place) == zlib.crc32(memory)):
        monitor.write(span.on_core, span.view())
        monitor.perform(Command.SAVE_FILE, file, *place)  # a full disk only means sending it again next time
    return span


def align_parameters(index: Any) -> tuple[Any, mmap.mmap]:
    """The same parameters in one block of memory, each aligned, so that IREE uses them in place."""
    entries = [index[position] for position in range(len(index))]
    stored = [entry for entry in entries if not entry.is_splat]
    memory = mmap.mmap(-1, ALIGNMENT + sum(entry.length + -entry.length % ALIGNMENT for entry in stored))
    aligned, offset = rt.ParameterIndex(), 0
    for entry in entries:
        if entry.is_splat:
            aligned.add_splat(entry.key, entry.splat_pattern, entry.length)
            continue
        place = memoryview(memory)[offset : offset + entry.length]
        place[:] = entry.file_view
        aligned.add_buffer(entry.key, place)
        offset += entry.length + -entry.length % ALIGNMENT
    return aligned, memory
