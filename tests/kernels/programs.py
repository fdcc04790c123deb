"""Builds kernels into one program for a core, and the plugin with which QEMU watches them."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from boardrun.cores.qemu.plugins import build_plugin
from boardrun.kernels.objects import build_object, zig_target
from boardrun.util.zig import compile_c, compiler_runtime
from kernels.cores import RAM_BYTES

_SOURCES = Path(__file__).with_name("sources")
_FREESTANDING = ("-O2", "-ffreestanding", "-fno-builtin")
_UNLINKED = ("-nostdlib", "-fno-sanitize=all", "-fno-stack-protector")
_PARAMETERS = (
    "const int8_t *first, const int8_t *second, const int32_t *constants, int8_t *output, int8_t *scratch,"
    " int workgroup"
)
_LINKER_SCRIPT = """
ENTRY(_start)
SECTIONS {{
  .vectors 0 : {{ KEEP(*(.vectors)) }}
  . = {memory.program.start};
  .text : {{ KEEP(*(.start)) *(.text .text.*) }}
  .rodata ALIGN(65536) : {{ *(.rodata .rodata.* .srodata .srodata.* .data.rel.ro .data.rel.ro.* .got) }}
  /DISCARD/ : {{ *(.ARM.exidx*) }}
  stack_end = {memory.stack.stop};
  {mapping}
}}
"""


@dataclass(frozen=True)
class MemoryMap:
    program: range
    stack: range
    mark: int  # runner.c writes here before and after each call
    arena: range


def memory_map(core):
    stack = range(core.ram_start + (6 << 20), core.ram_start + (7 << 20))
    arena = range(core.ram_start + (8 << 20), core.ram_start + RAM_BYTES)
    return MemoryMap(range(core.ram_start, stack.start), stack, stack.stop + 4096, arena)


def build_program(core, source, flags, input_counts):
    """Builds the kernels as for a module, and links no routine that a module would lack.

    `input_counts` has the kernels' names, in the order in which requests number them.
    """
    target = core.target
    memory = memory_map(core)
    addresses = [f"-DMARK={memory.mark}u", f"-DARENA={memory.arena.start}u"]
    mapping = ""
    if core.has_linux:
        addresses.append("-DON_LINUX")
        mapping = f".bss {memory.stack.start} (NOLOAD) : {{ *(.bss) . += {memory.arena.stop - memory.stack.start}; }}"
    objects = [
        build_object(target, source + _table(input_counts), flags),
        build_object(target, (_SOURCES / "runner.c").read_text(), [*_FREESTANDING, *addresses]),
    ]
    if arithmetic := target.backend.soft_arithmetic(target.llvm):
        objects.append(compiler_runtime(arithmetic.triple, arithmetic.cpu))
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "runner.ld")
        script.write_text(_LINKER_SCRIPT.format(memory=memory, mapping=mapping))
        linking = [*_UNLINKED, "-static", "-Wl,--gc-sections", f"-Wl,-T,{script}"]
        return compile_c("runner.elf", script.parent, [*zig_target(target.llvm).flags, *linking, *map(str, objects)])


def _table(input_counts):
    """Returns the C of the runner's `kernels`, whose functions all have the same parameters."""
    lines = [""]
    for name, count in input_counts.items():
        inputs = ", ".join(["first", "second"][:count])
        lines.append(
            f"static void call_{name}({_PARAMETERS}) {{ {name}({inputs}, constants, output, scratch, workgroup); }}"
        )
    entries = ", ".join(f"call_{name}" for name in input_counts)
    lines.append(f"void (*const kernels[])({_PARAMETERS}) = {{{entries}}};\n")
    return "\n".join(lines)


@cache
def build_observer(emulator):
    return build_plugin(emulator, [_SOURCES / "observer.c"])
