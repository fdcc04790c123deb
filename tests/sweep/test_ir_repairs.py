"""Each repair of the IR gives the right answer, and is still needed."""

import subprocess
import sys
from contextlib import nullcontext

import pytest

import boardrun
from boardrun.compiler.ir_repairs.table import REPAIRS
from support import require_core_emulators
from sweep.ir_witnesses import WITNESSES

NAMES = {fault: f"witness{number}" for number, fault in enumerate(WITNESSES)}
WITHOUT_A_REPAIR = """
import sys
from pathlib import Path
from boardrun.compiler.importer import lower
from boardrun.compiler.ir_repairs.table import REPAIRS
from boardrun.compiler.job import Job
from boardrun.compiler.passes import run_stage
from boardrun.compiler.routines.linking import with_routines

fault, source, *flags = sys.argv[1:]
source = Path(source)
REPAIRS.remove(next(repair for repair in REPAIRS if repair.fault == fault))
print("removed", flush=True)
lowered = lower(Job(source, flags, has_routines=True, may_add_defaults=False), source.with_suffix(".mlirbc"))
assert not lowered.failure
run_stage(source.with_suffix(".mlirbc"), with_routines(flags) or flags, source.with_suffix(".vmfb"), "", lowered.stage)
"""


def connected(address, local_device):
    if address == "local":
        return nullcontext(local_device)
    require_core_emulators()
    return boardrun.connect(address)


def load_witnesses(device, folder, faults):
    (path := folder / "witnesses.mlir").write_text("".join(WITNESSES[each].source(NAMES[each]) for each in faults))
    return device.load(path, verify=False)


@pytest.fixture(scope="module")
def witnesses(local_device, tmp_path_factory):
    with load_witnesses(local_device, tmp_path_factory.mktemp("witnesses"), WITNESSES) as model:
        yield model


def test_each_repair_has_a_witness():
    assert sorted(repair.fault for repair in REPAIRS) == sorted(WITNESSES)


@pytest.mark.parametrize("fault", WITNESSES)
def test_a_witness_is_right(witnesses, fault):
    WITNESSES[fault].check(witnesses, NAMES[fault])


@pytest.mark.long
@pytest.mark.parametrize("address", ["qemu:cortex-m55", "qemu:riscv64?vlen=256", "qemu:armv7"])
def test_each_witness_is_right_on_a_core(local_device, tmp_path, address):
    with connected(address, local_device) as device, load_witnesses(device, tmp_path, WITNESSES) as model:
        for fault, witness in WITNESSES.items():
            witness.check(model, NAMES[fault])


@pytest.mark.long
@pytest.mark.parametrize("fault", WITNESSES)
def test_a_witness_fails_without_its_repair(local_device, tmp_path, fault):
    """Once this fails, IREE is mended, and the repair can be deleted."""
    witness = WITNESSES[fault]
    (source := tmp_path / "witness.mlir").write_text(witness.source("main"))
    with connected(witness.address, local_device) as device:
        command = [sys.executable, "-c", WITHOUT_A_REPAIR, fault, source, *device.info.compile_flags]
        done = subprocess.run(command, capture_output=True, timeout=300)
        assert done.stdout.startswith(b"removed"), done.stderr
        if done.returncode == 0:
            failures = AssertionError, boardrun.Error, pytest.fail.Exception
            with device.load(source.with_suffix(".vmfb")) as model, pytest.raises(failures):
                witness.check(model, "main")
