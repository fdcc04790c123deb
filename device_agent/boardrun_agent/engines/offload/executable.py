"""Puts one of a module's ELF executables on the core, and finds its kernels."""

import ctypes
import io
from dataclasses import dataclass
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from boardrun_agent.engines.offload import iree_abi, qemu7
from boardrun_agent.engines.offload.monitor_client import Monitor
from boardrun_agent.engines.offload.slides import remove_illegal_slides
from boardrun_agent.engines.offload.stacks import stack_bytes
from boardrun_proto.core import Core
from boardrun_proto.errors import UnfitModuleError

# Each architecture's ELF machine and class, and the number of its R_*_RELATIVE, the only relocation IREE emits.
_ELF_KINDS = {
    "riscv64": ("EM_RISCV", 64, 3),
    "riscv32": ("EM_RISCV", 32, 3),
    "armv7": ("EM_ARM", 32, 23),
    "cortex-m": ("EM_ARM", 32, 23),
    "aarch64": ("EM_AARCH64", 64, 1027),
}
_ANY_VERSION = range(1, 33)


@dataclass(frozen=True)
class Export:
    name: str
    address: int  # on the core
    stack_bytes: int = 0  # where it must be given a stack of its own


@dataclass(frozen=True)
class Executable:
    name: str
    exports: list[Export]
    attributes: bytes  # of all the exports
    constant_count: int


def load_executable(monitor: Monitor, core: Core, content: bytes) -> Executable:
    try:
        base, image, query = _relocate(monitor, core, ELFFile(io.BytesIO(content)))
        monitor.write(base, bytes(image), is_code=True)
        return _read_library(monitor, core, base, image, query)
    except (ELFError, ValueError, LookupError, TypeError, StopIteration) as error:
        raise UnfitModuleError(f"the module's executable is damaged ({error!r})") from None


def _relocate(monitor: Monitor, core: Core, elf: Any) -> tuple[int, bytearray, int]:
    """Returns the image's address on the core, the image, and the address of its query function."""
    machine, bits, relative = _ELF_KINDS[core.arch]
    if (elf["e_machine"], elf.elfclass) != (machine, bits):
        raise UnfitModuleError(
            f"the module has {elf.elfclass}-bit {elf['e_machine']} code, but the core is {core.arch}"
        )
    segments = list(elf.iter_segments("PT_LOAD"))
    size = max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments)
    monitor.check_room(size, "the model's code")
    image = bytearray(size)
    for segment in segments:
        image[segment["p_vaddr"] : segment["p_vaddr"] + segment["p_filesz"]] = segment.data()
    if core.arch.startswith("riscv") and (text := elf.get_section_by_name(".text")):
        code = range(text["sh_addr"], text["sh_addr"] + text["sh_size"])
        remove_illegal_slides(image, code)
        if core.has_qemu7_fault:
            qemu7.add_detours(image, code)
    base = monitor.allocate(len(image), max(segment["p_align"] for segment in segments))
    dynamic, pointer = next(elf.iter_segments("PT_DYNAMIC")), iree_abi.layouts(bits // 8).pointer
    for table in dynamic.get_relocation_tables().values():
        for relocation in table.iter_relocations():
            if relocation["r_info_type"] != relative:
                raise UnfitModuleError(f"the module's code has a relocation of type {relocation['r_info_type']}")
            place = pointer.from_buffer(image, relocation["r_offset"])
            place.value = base + (relocation["r_addend"] if relocation.is_RELA() else place.value)
    return base, image, base + dynamic.get_symbol_by_name(iree_abi.QUERY_SYMBOL)[0]["st_value"]


def _read_library(monitor: Monitor, core: Core, base: int, image: bytearray, query: int) -> Executable:
    layouts = iree_abi.layouts(monitor.hello.word_bytes)

    def read(kind: Any, address: int) -> Any:
        return kind.from_buffer_copy(image, address - base)

    def text(address: int) -> str:
        return image[address - base : image.index(0, address - base)].decode(errors="replace")

    environment = monitor.allocate(ctypes.sizeof(layouts.environment))
    monitor.write(environment, bytes(layouts.environment()))
    answers = (monitor.call(query, (version, environment))[0] for version in (iree_abi.VERSION, *_ANY_VERSION))
    address = next(filter(None, answers), 0)
    # Every version starts with a pointer to a header, which starts with the version.
    version = read(ctypes.c_uint32, read(layouts.pointer, address).value).value if address else "unknown"
    if version != iree_abi.VERSION:
        raise UnfitModuleError(
            f"the module's kernels use version {version} of IREE's executable ABI, "
            f"but the offload engine knows version {iree_abi.VERSION}"
        )
    library = read(layouts.library, address)
    header, count = read(layouts.header, library.header), library.export_count
    if library.import_count or header.features or header.sanitizer:
        raise UnfitModuleError("the module's kernels need imports or a sanitizer, which the offload engine lacks")
    functions = read(layouts.pointer * count, library.export_functions)
    names = [f"kernel {index}" for index in range(count)]
    if library.export_names:
        names = list(map(text, read(layouts.pointer * count, library.export_names)))
    attributes = read(ctypes.c_char * (count * iree_abi.EXPORT_ATTRIBUTES.size), library.export_attributes).raw
    stacks = [stack_bytes(core, image, each - base) if core.is_microcontroller else 0 for each in functions]
    exports = list(map(Export, names, functions, stacks))
    return Executable(text(header.name), exports, attributes, library.constant_count)
