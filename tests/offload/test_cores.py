"""What the emulated cores do beyond the conformance suite."""

import io
import json

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from elftools.elf.elffile import ELFFile

import boardrun
from boardrun.cli import main
from support import require_core_emulators, wait_until
from support.boards import MATMUL, multiply
from support.modules import BASICS, FOUR, SQUARE, compiled, crash, spin
from support.weighty import bytes_of_a_call, newest_emulator, weighty_model

pytestmark = pytest.mark.slow
FEATURES = "--iree-llvmcpu-target-cpu-features="


@pytest.fixture(scope="module", autouse=True)
def _emulators():
    require_core_emulators()


@pytest.fixture(scope="module")
def scalar():
    with boardrun.connect("qemu:riscv64?memory=16M") as device:
        yield device


@pytest.fixture(scope="module")
def vector():
    with boardrun.connect("qemu:riscv64?vlen=128") as device:
        yield device


def assert_squares(model):
    np.testing.assert_array_equal(model.run(FOUR).outputs[0], FOUR * FOUR)


def test_vectors_take_fewer_instructions_and_counts_repeat(scalar, vector):
    counts = []
    for device in (scalar, vector):
        found = {multiply(model, 128).cycles for model in map(device.load, [MATMUL] * 2) for _ in range(2)}
        assert len(found) == 1
        counts += found
    assert counts[0] > 128**3 > counts[1] > 128**3 / 32  # a vector instruction multiplies at most 32 floats


@pytest.mark.long
@pytest.mark.parametrize(("core", "cycles"), [("riscv32", 66), ("riscv64", 63), ("armv7", 56)])
def test_the_loop_around_a_kernel_costs_what_saved_counts_include(core, cycles):
    with boardrun.connect(f"qemu:{core}") as device:
        assert device.load(SQUARE).benchmark(FOUR, runs=1).empty_call.cycles == cycles


def test_vector_conversions_truncate(vector, tmp_path):
    """QEMU 7.2 needs a detour for them, which must change neither the result nor the rounding of later operations."""
    (tmp_path / "cast.mlir").write_text("""func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
      %0 = arith.fptosi %x : tensor<64xf32> to tensor<64xi32>
      %1 = arith.sitofp %0 : tensor<64xi32> to tensor<64xf32>
      %2 = arith.divf %1, %x : tensor<64xf32>
      return %2 : tensor<64xf32>
    }""")
    x = np.random.default_rng(0).normal(0, 9, 64).astype(np.float32)
    np.testing.assert_array_equal(vector.load(tmp_path / "cast.mlir").run(x).outputs[0], np.trunc(x) / x)


def test_run_shows_each_kernel():
    arguments = ["run", str(BASICS), "-d", "qemu:riscv32", "--function=sum_and_difference", *["--input=2x3xf32=1"] * 2]
    report = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert (report["cycle_source"], report["cycle_scope"]) == ("emulated", "kernels")
    assert sum(kernel["cycles"] for kernel in report["kernels"]) == report["cycles"] > 0
    assert report["kernels"][0]["name"] in CliRunner().invoke(main, arguments).stdout


@pytest.mark.parametrize("check_target", [True, False])
def test_longer_vectors_are_refused(vector, check_target):
    with pytest.raises(boardrun.ModelError, match="at least 512 bits, but this device's have 128"):
        vector.load(SQUARE, compile_flags=[f"{FEATURES}+m,+f,+d,+v,+zvl512b"], check_target=check_target)


def test_another_word_size_is_refused(scalar):
    with pytest.raises(boardrun.ModelError, match="riscv_32, but the device is riscv64"):
        scalar.load(compiled(SQUARE, boardrun.info("qemu:riscv32")))


def test_another_executable_abi_is_refused(scalar):
    module = bytearray(compiled(SQUARE, scalar.info, "--iree-vm-emit-polyglot-zip=false"))
    start = module.index(b"\x7fELF")
    elf = ELFFile(io.BytesIO(module[start:]))
    pointers = [entry["r_addend"] for entry in elf.get_section_by_name(".rela.dyn").iter_relocations()]
    places = [start + offset for address in pointers for offset in elf.address_offsets(address)]
    (header,) = [at for at in places if module[at : at + 8] == (6).to_bytes(8, "little")]  # it starts with the version
    module[header] = 7
    with pytest.raises(boardrun.ModelError, match=r"version 7 of IREE's executable ABI.* knows version 6"):
        scalar.load(bytes(module))


def test_a_trap_names_the_kernel_the_cause_and_the_address(scalar, vector):
    with pytest.raises(boardrun.CrashError, match=r"kernel gather_dispatch\w+: a load outside .* at address 0x"):
        crash(scalar.load(BASICS))
    model = scalar.load(compiled(MATMUL, vector.info), check_target=False)
    with pytest.raises(boardrun.CrashError, match=r"kernel product_\w+: an illegal instruction .* at address 0x8"):
        multiply(model, 128)


def test_the_emulator_may_die(scalar):
    model = scalar.load(SQUARE)
    newest_emulator().kill()
    with pytest.raises(boardrun.CrashError, match="the emulator stopped"):
        model.run(FOUR)
    assert_squares(model)


def test_too_little_memory_says_how_much_is_needed(scalar, tmp_path):
    with pytest.raises(boardrun.ModelError, match=r"needs at least 16.0 MiB .* has 12.0 MiB"):
        scalar.load(**weighty_model(tmp_path, 16 << 10, as_parameters=True)[0])
    model, five_mib = scalar.load(BASICS), np.ones(5 << 18, np.float32)
    with pytest.raises(boardrun.ModelError, match=r"needs at least 15.\d MiB"):
        model.run(five_mib, five_mib, function="mul")
    np.testing.assert_array_equal(model.run(FOUR, FOUR, function="mul").outputs[0], FOUR * FOUR)


@pytest.mark.parametrize("kind", [{}, {"as_parameters": True}, {"as_parameters": True, "derived": True}], ids=str)
def test_weights_stay_on_the_core(scalar, tmp_path, kind):
    options, table = weighty_model(tmp_path, 1024, **kind)
    assert bytes_of_a_call(scalar.load(**options), table) < table.nbytes / 50


@pytest.mark.parametrize("loads", [8, pytest.param(1000, marks=pytest.mark.long)])
def test_loads_give_their_memory_back(scalar, tmp_path, loads):
    options, table = weighty_model(tmp_path, 4096, as_parameters=True)  # a third of the core's memory
    before = len(psutil.Process().children())
    for _ in range(loads):
        with scalar.load(**options) as model:
            np.testing.assert_array_equal(model.run(7).outputs[0], 2 * table[7])
    wait_until(lambda: len(psutil.Process().children()) <= before)


@pytest.mark.long
@pytest.mark.parametrize("core", ["riscv32", "armv7"])
def test_a_count_past_32_bits(core):
    with boardrun.connect(f"qemu:{core}") as device:
        model = device.load(BASICS)
        first, second, third = (spin(model, turns).cycles for turns in (1000, 2000, 3000))
        turns = 39_000  # the count is a quadratic in it
        steps = turns // 1000 - 1
        expected = first + steps * (second - first) + steps * (steps - 1) // 2 * (third - 2 * second + first)
        assert spin(model, turns).cycles == expected > 2**32


@pytest.mark.long
@pytest.mark.parametrize(("cpu", "has_dotprod"), [("cortex-a53", False), ("cortex-a76", True), ("max", True)])
def test_an_aarch64_core_has_the_features_of_its_model(cpu, has_dotprod):
    with boardrun.connect(f"qemu:aarch64?cpu={cpu}") as device:
        assert ("dotprod" in device.info.features) == has_dotprod
        assert multiply(device.load(MATMUL), 128).cycles > 128**3 / 64


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("riscv64?vlen=96", "vlen: expected one of"),
        ("armv7?vlen=128", "unknown option"),
        ("riscv32?memory=9G", "16M to"),
    ],
)
def test_bad_options(address, message):
    with pytest.raises(boardrun.InputError, match=message):
        boardrun.connect(f"qemu:{address}")
