"""The tiles for RISC-V's vectors fit in the registers. A spill is slow, and makes a frame grow with the vectors."""

import re

import pytest

from boardrun.kernels.int8.backends.table import backend_for
from boardrun.kernels.int8.generator import c_flags, translation_unit, write_kernel
from boardrun.kernels.objects import build_object
from kernels.cases import sweep
from kernels.cores import CORES

_STORE_OF_WHOLE_REGISTERS = re.compile(r"\bvs\dr\.v\b")


@pytest.mark.long
@pytest.mark.parametrize("core", ["rv32-zve32f-512", "rv64-v128", "rv64-v256", "rv64-v1024"])
@pytest.mark.parametrize("seed", range(3))
def test_no_vector_is_spilled(core, seed):
    target = CORES[core].target
    backend = backend_for(target)
    kernels = {cases[0].label: write_kernel(cases[0].layer, backend) for cases in sweep(seed)}
    addresses = ", ".join(kernel.name for kernel in kernels.values())
    source = translation_unit(kernels.values(), backend) + f"void *kept[] = {{{addresses}}};"
    assembly = build_object(target, source, [*c_flags(backend), "-S"]).read_text()

    functions = dict(re.findall(r"^(\w+):(.*?)^\s\.size", assembly, re.MULTILINE | re.DOTALL))
    spilling = [label for label, kernel in kernels.items() if _STORE_OF_WHOLE_REGISTERS.search(functions[kernel.name])]
    assert not spilling
