"""The tensor syntax and the verdicts, against the wheel's iree-run-module. Each of its runs takes many values."""

import math
import random
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from iree import _runtime_libs, compiler

from boardrun import InputError
from boardrun.tensors.arrays import numpy_dtype, to_bytes
from boardrun.tensors.compare import compare_outputs
from boardrun.tensors.reading import read_expected_outputs, read_inputs
from boardrun.tensors.tolerances import Tolerance
from boardrun.tensors.writing import parse_destinations, write_outputs
from boardrun_proto import dtypes
from boardrun_proto.signature import Argument, Signature

pytestmark = pytest.mark.slow

BATCH = 24
ARGUMENTS = tuple(Argument(f"x{index}") for index in range(BATCH))
IDENTITY = Signature("f", ARGUMENTS, ARGUMENTS)
INTEGERS = [f"{prefix}{bits}" for prefix in ("i", "si", "ui") for bits in (8, 16, 32, 64)]
WIDE_FLOATS = ["f16", "bf16", "f32", "f64"]
FLOATS = [*WIDE_FLOATS, "f8E5M2", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ"]
# Shrinking a seed finds nothing simpler.
seeded = settings(
    phases=[Phase.generate],
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """Runs iree-run-module on a function that returns its arguments, whatever their types."""
    names = ", ".join(f"%{each.name}" for each in ARGUMENTS)
    types = ", ".join(["!hal.buffer_view"] * BATCH)
    parameters = ", ".join(f"%{each.name}: !hal.buffer_view" for each in ARGUMENTS)
    source = f"func.func @f({parameters}) -> ({types}) {{ return {names} : {types} }}"
    module = tmp_path_factory.mktemp("identity") / "identity.vmfb"
    module.write_bytes(compiler.compile_str(source, target_backends=["vmvx"]))
    command = [Path(_runtime_libs.__path__[0], "iree-run-module"), f"--module={module}", "--device=local-sync"]

    def run(**flags):
        words = [f"--{flag}={value}" for flag, values in flags.items() for value in values]
        return subprocess.run([*command, *words], capture_output=True, text=True, check=False, timeout=60)

    return run


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batch(make):
    """Seeds, because Hypothesis alone makes most values of so long a list the simplest one."""
    return st.integers(0, 2**32).map(lambda seed: [make(random.Random(f"{seed} {n}")) for n in range(BATCH)])


def number(rng, element):
    dtype = numpy_dtype(dtypes.BY_MLIR[element].name)
    if element in INTEGERS:
        limits = np.iinfo(dtype)
        return rng.choice([limits.min, limits.max, 0, rng.randint(0, 99), rng.randint(limits.min, limits.max)])
    limits = ml_dtypes.finfo(dtype)
    special = [0.0, -0.0, float(limits.max), math.nan, *([math.inf, -math.inf] if "FN" not in element else [])]
    if rng.random() < 0.15:
        return rng.choice(special)
    # None is below the smallest subnormal, which is a documented difference.
    exponent = rng.choice([rng.randint(-3, 3), rng.randint(limits.minexp - limits.nmant, limits.maxexp - 2)])
    # Half-way between two neighbours, or anywhere.
    tie = 1 + (2 * rng.randrange(2**limits.nmant) + 1) / 2 ** (limits.nmant + 1)
    return rng.choice([-1, 1]) * math.ldexp(rng.choice([tie, 1 + rng.random()]), exponent)


def spelling(rng, value):
    if isinstance(value, int):
        return rng.choice([str(value), hex(value), f"{value:+d}"])
    return rng.choice([repr(value), value.hex(), f"{value:+.17E}"])


def tensor(rng):
    element = rng.choice(INTEGERS + FLOATS * 2)
    shape = [rng.choice([0, 1, 2, 2, 3, 3, 3]) for _ in range(rng.randint(0, 3))]
    type_, count = "".join(f"{size}x" for size in shape) + element, math.prod(shape)
    if shape and (not count or rng.random() < 0.1):
        return type_ + rng.choice(["", "="])
    words = [spelling(rng, number(rng, element)) for _ in range(rng.choice([1, count, count]))]
    separator = rng.choice([" ", ",", ", ", "  ", "\t", "\n"])
    if len(words) == count and rng.random() < 0.5:
        for size in reversed(shape):
            words = [f"[{separator.join(words[at : at + size])}]" for at in range(0, len(words), size)]
    values = separator.join(words)
    # Straight after the =, a + names a file.
    return rng.choice(["{}", " {} ", '"{}"']).format(f"{type_}={values.removeprefix('+')}")


@seeded
@given(specs=batch(tensor))
def test_inputs_are_the_same_tensors(tool, specs):
    result = tool(input=specs, output=[f"@{index}.bin" for index in range(BATCH)])
    assert result.returncode == 0, result.stderr
    for index, (spec, ours) in enumerate(zip(specs, read_inputs(specs, IDENTITY, 1 << 20), strict=True)):
        theirs = np.fromfile(f"{index}.bin", ours.dtype).reshape(ours.shape)
        with np.errstate(invalid="ignore"):
            theirs = np.where((theirs != theirs) & (ours != ours), ours, theirs)  # any NaN will do
        assert bytes(to_bytes(ours)) == theirs.tobytes(), spec


ITS_TOLERANCES = {
    name: Tolerance(atol, 1e-5)
    for name, atol in {"float16": 1e-3, "bfloat16": 1e-2, "float32": 1e-4, "float64": 1e-4}.items()
}


def near_pair(rng):
    """An output, and an expectation that is equal, about a tolerance away, or of another type."""
    element = rng.choice(["i8", "i32", "i64", *WIDE_FLOATS * 2])
    actual = [number(rng, element) for _ in range(2)]
    expected = list(actual)
    if element in INTEGERS:
        expected[1] ^= rng.choice([0, 1])
    elif abs(actual[1]) < 6e4 or (element == "f64" and abs(actual[1]) < 1e300):
        margin = {"f16": 1e-3, "bf16": 1e-2}.get(element, 1e-4) + 1e-5 * abs(actual[1])
        expected[1] += margin * rng.choice([-1, 1]) * rng.choice([0.5, 0.99, 1, 1.01, 2])
    else:
        expected[1] = number(rng, element)
    other = "f32" if element == "f64" else "f64"
    same = f"2x{element}={expected[0]} {expected[1]}"
    wanted = rng.choice([*[same] * 10, f"1x{same}", f"2x{other}=0", "(ignored)"])
    return f"2x{element}={actual[0]} {actual[1]}", wanted


@seeded
@given(pairs=batch(near_pair))
def test_verdicts_are_the_same_with_its_tolerances(tool, pairs):
    inputs, expected = zip(*pairs, strict=True)
    result = tool(input=inputs, expected_output=expected)
    theirs = {int(index) for index in re.findall(r"\[FAILED\] result\[(\d+)\]", result.stdout)}
    assert 0 < len(theirs) < BATCH, result.stderr
    outputs, wanted = read_inputs(inputs, IDENTITY, 1 << 20), read_expected_outputs(expected, IDENTITY, 1 << 20)
    ours = {
        index
        for index, output in enumerate(outputs)
        if compare_outputs(
            [output], [wanted[index]], ITS_TOLERANCES.get(output.dtype.name, Tolerance()), [Argument("")]
        )
    }
    assert not [pairs[index] for index in ours ^ theirs]


@pytest.mark.parametrize("spec", ["3xf32=1 2", "2xf32=1 2 3", "2xf32=1 abc", "2x=1", "-2xf32=1", "ui8=256"])
def test_both_refuse(tool, spec):
    assert tool(input=["f32=0"] * BATCH).returncode == 0
    assert tool(input=[spec] * BATCH).returncode != 0
    with pytest.raises(InputError):
        read_inputs([spec], IDENTITY, 1 << 20)


@pytest.mark.parametrize("spec", ["2xf32=1;2", "i32=1.5", "i32=1e3", "f32=1_0", "i32=0b11"])
def test_we_refuse_a_number_that_it_reads_only_the_start_of(tool, spec):
    assert tool(input=[spec] * BATCH).returncode == 0
    with pytest.raises(InputError):
        read_inputs([spec], IDENTITY, 1 << 20)


def test_it_reads_our_bfloat16_npy(tool):
    array = np.array([[1.5, -3e38]], ml_dtypes.bfloat16)
    write_outputs(parse_destinations(["+o.npy"] * BATCH, IDENTITY), [array] * BATCH)
    tool(input=["*o.npy"], output=["+o.bin"] * BATCH)
    assert Path("o.bin").read_bytes() == array.tobytes() * BATCH
