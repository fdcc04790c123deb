"""MLPerf Tiny's four int8 models (mlcommons/tiny), from the folder that BOARDRUN_MODELS names, against LiteRT."""

import os
from pathlib import Path

import pytest

from support import require_core_emulators
from support.commands import cli
from support.gdb_servers import COUNTING, qemu_riscv32, require_verilator

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]
MODELS = ("ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8")
CORES = (*(f"qemu:cortex-m{name}" for name in (0, 3, "4?memory=128K", 7, 55)), "rtl:cv32e40p", "rtl:ibex")


def verify(name, address, *options):
    if "BOARDRUN_MODELS" not in os.environ:
        pytest.skip("BOARDRUN_MODELS is not set")
    cli("verify", Path(os.environ["BOARDRUN_MODELS"], f"{name}.tflite"), "-d", address, *options)


@pytest.mark.parametrize(
    ("name", "address"),
    [*((name, address) for address in CORES for name in MODELS), ("kws_ref_model", "qemu:cortex-m4?memory=64K")],
)
def test_each_is_right_on_each_core(name, address):
    require_verilator() if address.startswith("rtl:") else require_core_emulators()
    verify(name, address)


@pytest.mark.parametrize("name", MODELS[1:3])
def test_the_frames_of_vector_kernels_fit_their_stacks(name):
    """With a dynamic batch, these spill hundreds of vector registers."""
    with qemu_riscv32(*COUNTING, "-cpu", "rv32,v=true,vlen=512,vext_spec=v1.0") as server:
        verify(name, server.at(cpu="rv32gcv_zvl512b"), "--dynamic")


@pytest.mark.parametrize("name", MODELS)
def test_each_is_right_behind_a_gdb_server(name):
    with qemu_riscv32(*COUNTING, cpu="rv32imc") as server:
        verify(name, server.at(ram="0x80000000:256K"))
