"""Modules from another release of IREE, imitated by editing one of this release."""

import io
import sys
from contextlib import ExitStack

import pytest
from elftools.elf.elffile import ELFFile

import boardrun
from boardrun.client.compiling import with_remedy
from boardrun.compiler.subprocesses import compiler_path
from boardrun_agent.engines.statuses import explain
from boardrun_proto import wire
from boardrun_proto.architectures import ARCHITECTURES
from boardrun_proto.errors import OtherIreeReleaseError
from support import require_core_emulators
from support.agents import WHEEL_TOOLS, running_agent
from support.modules import SQUARE, compiled

OTHER_RELEASE = "the module was compiled by another release of IREE than the device runs"
EDITS = {
    "an import's signature": (b"0rIrrr_r\0", b"0rfrrr_r\0"),
    "a missing import": (b"hal.executable.create\0", b"hal.executable.invent\0"),
    "a missing type": (b"!hal.fence\0", b"!hal.hedge\0"),
    "the bytecode's version": ((17 << 16).to_bytes(4, "little"), (15 << 16).to_bytes(4, "little")),
}


@pytest.fixture(scope="module", params=["native", "tools", pytest.param("offload", marks=pytest.mark.long)])
def engine(request, tmp_path_factory):
    with ExitStack() as stack:
        if request.param == "offload":
            require_core_emulators()
            yield stack.enter_context(boardrun.connect("qemu:riscv64"))
        else:
            options = ["--engine=tools", f"--tools={WHEEL_TOOLS}"] * (request.param == "tools")
            agent = stack.enter_context(running_agent(tmp_path_factory.mktemp("release"), *options))
            yield stack.enter_context(agent.connect())


def module_for(device):
    return compiled(SQUARE, device.info, "--iree-vm-emit-polyglot-zip=false")


@pytest.mark.parametrize("edit", EDITS)
def test_the_cause_and_the_remedy_are_named(engine, edit):
    with pytest.raises(boardrun.ModelError, match=rf"(?s){OTHER_RELEASE} \(.+\)\. Load the .*iree-compile"):
        engine.load(module_for(engine).replace(*EDITS[edit], 1))


def test_kernels_of_another_version(engine):
    """They answer the runtime's query for its own version with a null pointer."""
    module = bytearray(module_for(engine))
    start = module.index(b"\x7fELF")
    elf = ELFFile(io.BytesIO(module[start:]))
    (query,) = next(elf.iter_segments("PT_DYNAMIC")).get_symbol_by_name("iree_hal_executable_library_query")
    at = start + next(elf.address_offsets(query["st_value"]))
    refusal = ARCHITECTURES[engine.info.arch].return_zero
    module[at : at + len(refusal)] = refusal
    with pytest.raises(boardrun.ModelError, match=rf"(?s)({OTHER_RELEASE}|of IREE's executable ABI).*iree-compile"):
        engine.load(bytes(module))


@pytest.mark.parametrize(
    ("status", "is_other_release"),
    [  # The first two are what iree-run-module 3.11 and 3.8 say of today's modules.
        ("NOT_FOUND; required module 'hal' version mismatch; have 6 but require 7; resolving module", True),
        ("INVALID_ARGUMENT; required module features [Ch] are not available in this runtime configuration", True),
        ("INVALID_ARGUMENT; required module features [EXT_F64] are not available in this runtime configuration", False),
        ("NOT_FOUND; required module 'custom' not registered on the context", False),
        ("INVALID_ARGUMENT; input0 shape rank mismatch; expected 1 but have 2", False),
    ],
)
def test_statuses(status, is_other_release):
    error = explain(f"vm/context.c:187: {status}", "loading", boardrun.ModelError)
    assert isinstance(wire.decode_error(wire.encode_error(error)), OtherIreeReleaseError) == is_other_release


def test_a_source_file_needs_another_runtime_not_another_compilation(engine):
    remedy = "git clone --branch v3" if engine.info.engine == "tools" else "pip install iree-base-runtime==3"
    recipe = boardrun.compile(SQUARE, engine).recipe
    with pytest.raises(boardrun.ModelError, match=remedy) as caught, with_remedy(str(SQUARE), engine.info, recipe):
        raise OtherIreeReleaseError(OTHER_RELEASE)
    assert "Load the .mlir" not in str(caught.value)


def test_a_compiler_that_does_not_fit_the_runtime_is_named(engine, tmp_path):
    old, new = EDITS["a missing import"]
    compiler = tmp_path / "newer-compiler"
    compiler.write_text(f"""#!{sys.executable}
import pathlib, subprocess, sys
subprocess.run([{str(compiler_path())!r}, *sys.argv[1:]], check=True)
for module in (pathlib.Path(word) for word in sys.argv if word.endswith(".vmfb")):
    module.write_bytes(module.read_bytes().replace({old!r}, {new!r}, 1))
""")
    compiler.chmod(0o755)
    with pytest.raises(boardrun.ModelError, match=r"(?s)newer-compiler .* does not fit the device's runtime"):
        engine.load(SQUARE, compiler=compiler, compile_flags=["--iree-vm-emit-polyglot-zip=false"])
