"""Reads a module's footprint from its segments and its stamps."""

import ctypes
from contextlib import suppress
from typing import BinaryIO

from boardrun.results.footprint import Footprint
from boardrun_proto import vmfb
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError
from boardrun_proto.vmfb.stamps import MEMORY_STAMP, PARAMETERS_STAMP

_HEAD_BYTES = 1024  # holds an executable's program headers, and tells a message from weights
_LOADED = 1  # PT_LOAD


def _structure(**fields: type) -> type[ctypes.LittleEndianStructure]:
    return type("Header", (ctypes.LittleEndianStructure,), {"_fields_": list(fields.items())})


_HALF, _WORD, _LONG = ctypes.c_uint16, ctypes.c_uint32, ctypes.c_uint64
# ELF's file header and program header, by its class: 32 or 64 bits.
_FILE_HEADERS = {
    class_: _structure(
        start=_WORD * 6, entry=size, table=size, sections=size, flags=_WORD, own=_HALF, step=_HALF, count=_HALF
    )
    for class_, size in ((1, _WORD), (2, _LONG))
}
_PROGRAM_HEADERS = {
    1: _structure(kind=_WORD, places=_WORD * 3, in_file=_WORD),
    2: _structure(kind=_WORD, flags=_WORD, places=_LONG * 3, in_file=_LONG),
}


def read_footprint(file: BinaryIO, module: vmfb.Module) -> Footprint:
    code = weights = 0
    for start, size in vmfb.read_segments(file):
        file.seek(start)
        head = file.read(min(size, _HEAD_BYTES))
        if head.startswith(b"\x7fELF"):
            code += _loaded_bytes(head) or size
        elif not (head.isascii() and head.decode().isprintable()):
            weights += size
    activations: list[int | None] = [None]
    with suppress(ValueError, TypeError, LookupError, InputError):  # a module from elsewhere has no stamps
        functions = module.functions.values()
        for _, _, dtype, shape in (each for function in functions for each in function.stamp(PARAMETERS_STAMP) or ()):
            weights += TensorType(dtype, tuple(shape)).byte_size
        plans = [function.stamp(MEMORY_STAMP) for function in functions]
        weights += int(plans[0]["prepared"])
        activations = [plan["activations"] and int(plan["activations"]) for plan in plans]
    return Footprint(code, weights, None if None in activations else max(filter(None, activations), default=0))


def _loaded_bytes(head: bytes) -> int:
    """Without symbols, debug information and the linker's padding to a page. 0 if it is no readable ELF file."""
    with suppress(ValueError, LookupError):
        file, header = _FILE_HEADERS[head[4]].from_buffer_copy(head), _PROGRAM_HEADERS[head[4]]
        segments = (header.from_buffer_copy(head, file.table + at * file.step) for at in range(file.count))
        return sum(segment.in_file for segment in segments if segment.kind == _LOADED)
    return 0
