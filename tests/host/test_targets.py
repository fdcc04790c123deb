"""Targets: their flags, what a user's flags make of them, and what a new architecture takes."""

import io
import struct

import pytest

import boardrun
from boardrun.compiler import machine_code
from boardrun.compiler.build import compile_model
from boardrun.compiler.flags import chosen_target
from boardrun.compiler.footprints import read_footprint
from boardrun.targets import Target
from boardrun.targets.backend import Backend
from boardrun.targets.table import BACKENDS
from boardrun_agent.util.cpu import parse_cpu
from boardrun_proto import vmfb
from boardrun_proto.architectures import ARCHITECTURES, architecture_of_programs
from boardrun_proto.architectures.architecture import Architecture
from boardrun_proto.errors import UnfitModuleError
from boardrun_proto.vmfb.fit import check_fit
from support.modules import SQUARE

PREFIX = "--iree-llvmcpu-target-"
RV64GC = Target("riscv64", ("a", "c", "d", "f", "m"))


def test_both_ends_know_the_same_architectures():
    assert list(BACKENDS) == list(ARCHITECTURES)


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


@pytest.mark.slow
def test_a_new_architecture_is_one_entry_at_each_end(monkeypatch):
    """IREE can compile for 32-bit x86, of which boardrun knows nothing. No test runs its code."""

    class I686(Backend):
        triple = "i686-linux-gnu"
        triple_pattern = "i686"

    facts = Architecture(
        iree_name="x86_32",
        word_bits=32,
        elf_machine=3,
        relative_relocation=8,
        features={"sse2": "sse2", "sse3": "pni"},
        machines=("i686",),
    )
    monkeypatch.setitem(ARCHITECTURES, "i686", facts)
    monkeypatch.setitem(BACKENDS, "i686", I686())

    cpu = parse_cpu(architecture_of_programs("i686"), "processor: 0\nflags: fpu sse2 pni\n", lambda _: 0)
    content = compile_model(SQUARE, Target(cpu.arch, cpu.features)).read_bytes()
    assert struct.unpack_from("<H", content, content.index(b"\x7fELF\1") + 18) == (3,)  # EM_386
    file = io.BytesIO(content)
    module = vmfb.read_module(file)
    assert check_fit(module, cpu) == []
    assert read_footprint(file, module).code_bytes > 0
    assert machine_code.stack_sizes(file) == {}
    with pytest.raises(UnfitModuleError, match="lacks: sse3"):
        check_fit(module, parse_cpu("i686", "processor: 0\nflags: fpu sse2\n", lambda _: 0))
