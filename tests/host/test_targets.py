"""Targets: their flags, what a user's flags make of them, and what a new architecture takes."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import boardrun
import boardrun_proto
from boardrun.compiler.build import compile_model
from boardrun.compiler.flags import chosen_target
from boardrun.targets import Target
from boardrun_proto import vmfb
from support import require_core_emulators
from support.modules import SQUARE

PREFIX = "--iree-llvmcpu-target-"
RV64GC = Target("riscv64", ("a", "c", "d", "f", "m"))


@pytest.mark.parametrize(
    ("target", "settings"),
    [  # as stored results have them
        (RV64GC, "triple=riscv64-unknown-elf cpu=generic-rv64 cpu-features=+a,+c,+d,+f,+m abi=lp64d"),
        (
            Target("riscv32", ("f", "m", "zve32f"), 512),
            "triple=riscv32-unknown-elf cpu=generic-rv32 abi=ilp32 cpu-features=+f,+m,+zve32f,+zvl512b",
        ),
        (Target("aarch64", ("sve",), 512), "triple=aarch64-linux-gnu cpu=generic cpu-features=+sve"),
        (
            Target("cortex-m"),
            "triple=thumbv6m-none-eabi cpu=cortex-m0plus cpu-features=-fpregs,+strict-align float-abi=soft",
        ),
    ],
)
def test_the_flags_of_a_target(target, settings):
    assert [flag.removeprefix(PREFIX) for flag in target.flags if flag.startswith(PREFIX)] == settings.split()


def test_a_users_flags_change_the_target():
    assert chosen_target(RV64GC, ["--iree-opt-level=O3", f"{PREFIX}cpu=generic-rv64"]) == RV64GC

    vector = chosen_target(RV64GC, [f"{PREFIX}cpu-features=+m,+c,+v,+zvl512b,-c"])
    assert (vector.compiled_vector_bits, vector.has("v"), vector.has("c", "a")) == (512, True, False)
    assert vector.backend.has_faulty_gathers(vector.llvm)
    assert not RV64GC.backend.has_faulty_gathers(RV64GC.llvm)

    named = chosen_target(RV64GC, [f"{PREFIX}cpu=xiangshan-kunminghu"])  # which has vectors
    assert named.backend.has_faulty_gathers(named.llvm)

    assert chosen_target(RV64GC, [f"{PREFIX}triple=arm64-linux-gnu"]).architecture == "aarch64"
    assert not chosen_target(RV64GC, [f"{PREFIX}triple=wasm32-unknown-unknown"]).backend.needs_own_tiles


def test_an_unknown_architecture_is_never_compiled_for_the_host():
    with pytest.raises(boardrun.Error, match="the device is s390x, but this boardrun knows only x86_64, "):
        compile_model(SQUARE, Target("s390x"))


FACTS = """
from boardrun_proto.architectures.architecture import Architecture
from boardrun_proto.architectures.backend import Backend

class I686Backend(Backend):
    triple = "i686-linux-gnu"
    triple_pattern = "i686"

I686 = Architecture(
    backend=I686Backend(),
    iree_name="x86_32",
    word_bits=32,
    elf_machine=3,
    relative_relocation=8,
    has_faulty_routines=False,
    features={"sse2": "sse2", "sse3": "pni"},
    machines=("i686",),
)
"""
USE_THEM = """
import io, pathlib, sys
from boardrun.compiler.build import compile_model
from boardrun.targets import Target
from boardrun_agent.util.cpu import parse_cpu
from boardrun_proto import vmfb
from boardrun_proto.architectures import architecture_of_programs
from boardrun_proto.vmfb.fit import check_fit

cpu = parse_cpu(architecture_of_programs("i686"), "processor: 0\\nflags: fpu sse2 pni", lambda _: 0)
content = compile_model(pathlib.Path(sys.argv[1]), Target(cpu.arch, cpu.features)).read_bytes()
assert check_fit(vmfb.read_module(io.BytesIO(content)), cpu) == []
sys.stdout.buffer.write(content)
"""


@pytest.mark.slow
def test_a_new_architecture_is_one_file_and_one_line(tmp_path):
    """It adds 32-bit x86 to a copy of the packages, then detects it and compiles for it. Its code is not run."""
    for package in (boardrun, boardrun_proto):
        shutil.copytree(Path(package.__file__).parent, tmp_path / package.__name__)
    (tmp_path / "boardrun_proto/architectures/i686.py").write_text(FACTS)
    with (tmp_path / "boardrun_proto/architectures/__init__.py").open("a") as table:
        table.write('from . import i686; ARCHITECTURES["i686"] = i686.I686\n')

    environment = os.environ | {"PYTHONPATH": str(tmp_path), "BOARDRUN_CACHE": str(tmp_path / "cache")}
    content = subprocess.check_output([sys.executable, "-c", USE_THEM, SQUARE], env=environment)
    executable = ELFFile(io.BytesIO(content[content.index(b"\x7fELF") :]))
    assert executable["e_machine"] == "EM_386"
    assert vmfb.read_module(io.BytesIO(content)).targets[0].features == {"sse2", "sse3"}


@pytest.mark.slow
def test_a_device_states_its_target():
    require_core_emulators()
    info = boardrun.info("qemu:cortex-m0?memory=64K")
    assert info.target == Target("cortex-m", memory_bytes=64 << 10, is_offloaded=True, is_microcontroller=True)
    assert info.compile_flags == info.target.flags
    assert "target" not in info.as_json()
