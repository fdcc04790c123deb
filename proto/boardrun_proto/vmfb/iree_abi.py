"""All that boardrun knows of IREE's executable library interface.

The layouts are those of runtime/src/iree/hal/local/executable_library.h. IREE does not promise to keep
them, but it versions them, and any other version is refused.
"""

import ctypes
import functools
import struct
from ctypes import c_uint8, c_uint16, c_uint32, c_uint64
from dataclasses import dataclass
from typing import Any

VERSION = 6
QUERY_SYMBOL = "iree_hal_executable_library_query"
# Of one kernel: its numbers of constants and of bindings. They have no pointers, so a module's are copied unread.
EXPORT_ATTRIBUTES = struct.Struct("<10xBB52x")
FORMAT_PREFIX = "embedded-elf-"

# const library **query(version, environment), and int kernel(environment, dispatch, workgroup).
Query = ctypes.CFUNCTYPE(ctypes.c_size_t, c_uint32, ctypes.c_size_t)
Kernel = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)


@dataclass(frozen=True)
class Layouts:
    """The structures for one size of pointer. Each is a subclass of ctypes.Structure."""

    pointer: Any
    header: Any
    library: Any
    environment: Any
    dispatch: Any
    workgroup: Any


def _structure(name: str, /, **fields: Any) -> type[ctypes.Structure]:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


@functools.cache
def layouts(pointer_bytes: int) -> Layouts:
    pointer = c_uint64 if pointer_bytes == 8 else c_uint32
    return Layouts(
        pointer,
        _structure("Header", version=c_uint32, name=pointer, features=c_uint32, sanitizer=c_uint32),
        _structure(
            "Library",
            header=pointer,
            import_count=c_uint32,
            import_symbols=pointer,
            export_count=c_uint32,
            export_functions=pointer,
            export_attributes=pointer,
            export_parameters=pointer,
            export_occupancy=pointer,
            export_names=pointer,
            export_tags=pointer,
            export_parameter_names=pointer,
            export_source_locations=pointer,
            export_stage_locations=pointer,
            constant_count=c_uint32,
            sources=_structure("Sources", count=c_uint32, files=pointer),
        ),
        _structure(
            "Environment",
            constants=pointer,
            import_thunk=pointer,
            import_functions=pointer,
            import_contexts=pointer,
            processor=c_uint64 * 8,
        ),
        _structure(
            "Dispatch",
            size_x=c_uint32,
            size_y=c_uint32,
            size_z=c_uint16,
            constant_count=c_uint16,
            count_x=c_uint32,
            count_y=c_uint32,
            count_z=c_uint16,
            max_concurrency=c_uint8,
            binding_count=c_uint8,
            constants=pointer,
            bindings=pointer,
            binding_lengths=pointer,
        ),
        _structure(
            "Workgroup",
            x=c_uint32,
            y=c_uint32,
            z=c_uint16,
            reserved=c_uint16,
            processor=c_uint32,
            local_memory=pointer,
            local_memory_bytes=c_uint32,
        ),
    )


HOST = layouts(ctypes.sizeof(ctypes.c_void_p))
