"""Reading and writing tensors as iree-run-module does."""

import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from iree import _runtime_libs, compiler

from boardrun import InputError
from boardrun.tensors.arrays import from_bytes, to_bytes
from boardrun.tensors.reading import read_expected_outputs, read_inputs
from boardrun.tensors.text import format_tensor
from boardrun.tensors.writing import parse_destinations, write_outputs
from boardrun_proto import dtypes
from boardrun_proto.signature import SCALAR, Argument, Signature
from support.tensors import assert_same

LIMIT = 1 << 30
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
UNTYPED = (Argument("x"), Argument("y"))


def read(*specs, arguments=UNTYPED):
    return read_inputs(specs, Signature("f", arguments, ()), LIMIT)


def write(specs, outputs):
    write_outputs(parse_destinations(specs, Signature("f", (), UNTYPED[: len(outputs)])), outputs)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MATRIX.tofile("m.bin")
    np.save("m.npy", MATRIX)
    with Path("two.npy").open("wb") as file:
        np.save(file, MATRIX)
        np.save(file, np.int64([7, -8]))


@pytest.fixture(scope="module")
def iree_run_module(tmp_path_factory):
    """Runs IREE's own tool on a function that returns its two arguments, whatever their types."""
    source = """func.func @f(%x: !hal.buffer_view, %y: !hal.buffer_view)
        -> (!hal.buffer_view, !hal.buffer_view) {
      return %x, %y : !hal.buffer_view, !hal.buffer_view
    }"""
    module = tmp_path_factory.mktemp("identity") / "identity.vmfb"
    module.write_bytes(compiler.compile_str(source, target_backends=["vmvx"]))
    tool = Path(_runtime_libs.__path__[0], "iree-run-module")

    def run(inputs, outputs):
        flags = [f"--input={spec}" for spec in inputs] + [f"--output={spec}" for spec in outputs]
        subprocess.run([tool, f"--module={module}", "--device=local-sync", *flags], check=True)

    return run


@pytest.mark.parametrize(
    "specs",
    [
        ("f32=1.2", "2x2xi32=1 2 3 4"),
        ("2x2xi32=[1,2][3, 4]", "2x1x2xf64=[[0.1 -2e300]],[[inf 0x1p-3]]"),
        ("4xf32=1", ' "2xf16=0.1 65504" '),
        ("4xf32", "3xi16="),
        ("2xi64=-9223372036854775808 9223372036854775807", "2xui64=18446744073709551615 0x10"),
        ("2xsi8=-128 127", "2xui8=0 255"),
        ("3xbf16=1.004 -3e38 0.1", "2xi1=01 00"),
        ("2xf8E4M3FN=0.3 448", "2xf8E5M2=0.3 -57344"),
        ("2xf8E4M3FNUZ=0.3 240", "2xf8E5M2FNUZ=0.3 -2"),
        ("2xf8E8M0FNU=0.25 8", "12xbf16=@m.bin"),
        ("2x3xf32=@m.bin", "6xi32=@m.bin"),
        ("2xf32=@m.bin", "4xf32=+m.bin"),
        ("48xi4=@m.bin", "@m.npy"),
        ("@two.npy", "+two.npy"),
        ("@two.npy", "@two.npy"),
        ("*two.npy",),
    ],
)
def test_inputs_have_the_bytes_that_iree_run_module_reads(specs, iree_run_module):
    iree_run_module(specs, ["@0.bin", "@1.bin"])
    assert [bytes(to_bytes(array)) for array in read(*specs)] == [Path(f"{n}.bin").read_bytes() for n in "01"]


def test_npy_outputs_are_exchanged_with_iree_run_module(iree_run_module):
    arrays = [MATRIX.T, np.array(True)]
    write(["@ours.npy", "+ours.npy"], arrays)
    iree_run_module(["*ours.npy"], ["@theirs.npy", "+theirs.npy"])
    assert_same(read("*theirs.npy"), arrays)


@pytest.mark.parametrize("dtype", dtypes.BY_NAME)
@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=["function_scoped_fixture"])
@given(shape=st.lists(st.integers(0, 3), max_size=3), data=st.data())
def test_printed_tensors_read_back(dtype, shape, data):
    type_ = dtypes.TensorType(dtype, tuple(shape))
    array = from_bytes(data.draw(st.binary(min_size=type_.byte_size, max_size=type_.byte_size)), type_)
    (again,) = read(format_tensor(array))
    assert (again.dtype, again.shape) == (array.dtype, array.shape)
    with np.errstate(invalid="ignore"):
        assert ((again == array) | ((again != again) & (array != array))).all()


def test_values_that_iree_run_module_takes_only_as_hexadecimal():
    nibbles, pairs, flags = read("3xi4=-8 7 1", "2xcomplex<f32>=1-2j 3", "3xi1=1 false TRUE")
    assert bytes(to_bytes(nibbles)) == b"\x78\x01"
    assert_same([pairs, flags], [np.complex64([1 - 2j, 3]), np.array([True, False, True])])


def test_signless_integers_take_the_declared_signedness():
    unsigned = (Argument("x", (1,), "uint8"),) * 3
    expected = read_expected_outputs(["1xi8=200", "1xsi8=1", "(ignored)"], Signature("f", (), unsigned), LIMIT)
    assert_same(expected[:2], [np.uint8([200]), np.int8([1])])
    assert expected[2] is None
    assert_same(read("1xi8=200", arguments=unsigned), [np.uint8([200])])
    with pytest.raises(InputError, match=r"expected uint8\[1\], got int16\[1\]"):
        read("1xi16=1", arguments=unsigned)


def test_bare_numbers_take_the_type_of_their_scalar():
    scalars = (Argument("n", (), "int32", kind=SCALAR), Argument("s", (), "float32", kind=SCALAR))
    assert_same(read("0x10", "3", arguments=scalars), [np.int32(16), np.float32(3)])
    for spec in ("1.5", "1.0", "4294967301", ""):
        with pytest.raises(InputError, match=rf"input 0 \(\"n\"\) of f: expected .*int32.*, got '{spec}'"):
            read(spec, arguments=scalars)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("4xf32=1 2 3", r"expected 4 values for float32\[4\].*got 3"),
        ("0xf32=1", "expected 0 values"),
        ("2x3xf32=[1 2][3 4][5 6]", "expected 3 values in each row.*got a row of 2"),
        ("i8=128", "from -128 to 127 for int8, got '128'"),
        ("ui4=-1", "from 0 to 15"),
        ("i32=010", "octal"),
        ("i1=2", "for bool, got '2'"),
        ("f16=70000", "range of float16, got '70000'"),
        ("f64=1e999", "range of float64"),
        ("f8E4M3FN=inf", "range of float8_e4m3fn"),
        ("f8E8M0FNU=-1", "range of float8_e8m0fnu"),
        ("complex<f32>=1+i", "such as 1.5-2j"),
        ("f32=one", "expected a number for float32, got 'one'"),
        ("4xfloat=1", "got '4xfloat'; the element types are"),
        ("?x4xf32=1", "expected sizes"),
        ("100000x100000xf32=1", "at most 1.0 GiB.*got 37.3 GiB"),
        ("100000x100000xf32=@m.bin", "at most 1.0 GiB"),
        ("99999999999999999999999xf32=1", "enormous"),
        ("5xf32=@m.bin", r"expected 20 bytes for float32\[5\], but m.bin has 24"),
        ("7xf32=@m.bin", r"expected 28 bytes for float32\[7\], but m.bin has 24"),
        ("3x2xf32=@m.npy", r"expected float32\[3, 2\] as written, but m.npy holds float32\[2, 3\]"),
        ("@m.bin", "give the type too"),
        ("@absent.npy", "cannot read absent.npy: No such file"),
        ("f32=@.", "regular file"),
        ("@", "a file's name"),
        ("x.npy", "takes an @"),
        ("3", "a type and values"),
        ("(ignored)", "expected a value"),
    ],
)
def test_bad_inputs_are_named(spec, message):
    with pytest.raises(InputError, match=rf'^input 1 \("y"\) of f: .*{message}'):
        read("f32=0", spec)


def test_npy_files_in_any_layout_read_the_same():
    np.save("fortran.npy", np.asfortranarray(MATRIX))
    np.save("big.npy", MATRIX.astype(">f4"))
    Path("big.npy").rename("BIG.NPY")
    assert_same(read("@fortran.npy", "@BIG.NPY", "2x3xf32=@m.npy"), [MATRIX] * 3)


def test_npy_files_that_numpy_saved_without_their_dtype():
    half, byte = MATRIX.astype(ml_dtypes.bfloat16), MATRIX.astype(ml_dtypes.float8_e4m3fn)
    np.save("half.npy", half)
    np.save("byte.npy", byte)
    assert_same(read("@half.npy", "2x3xf8E4M3FN=@byte.npy"), [half, byte])
    with pytest.raises(InputError, match="does not record the type"):
        read("@byte.npy")


def test_bad_npy_files():
    whole = Path("m.npy").read_bytes()
    np.save("pickle.npy", np.array([{}]), allow_pickle=True)
    np.save("text.npy", np.array(["1"]))
    with Path("huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    for name, message in {"pickle": "never loaded", "text": "unsupported dtype", "huge": "at most"}.items():
        with pytest.raises(InputError, match=message):
            read(f"@{name}.npy")
    with pytest.raises(InputError, match=r"input 1 .* has no more"):
        read("@m.npy", "+m.npy")
    for length in range(len(whole)):
        Path("cut.npy").write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"cut\.npy"):
            read("@cut.npy")


def test_appending_keeps_what_the_file_held_and_its_links():
    Path("link.bin").symlink_to("m.bin")
    Path("m.bin").chmod(0o600)
    write(["+link.bin", "+m.bin"], [np.uint8([1]), np.array([2, 3], ml_dtypes.int4)])
    assert Path("m.bin").read_bytes() == MATRIX.tobytes() + b"\x01\x32"
    assert Path("link.bin").is_symlink()
    assert Path("m.bin").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_in_place():
    os.mkfifo("pipe.npy")
    with os.fdopen(os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write(["@pipe.npy"], [MATRIX])
        assert pipe.read() == Path("m.npy").read_bytes()


@pytest.mark.parametrize(
    ("second", "dtype", "message"),
    [
        ("@y.safetensors", ml_dtypes.int4, "cannot record int4"),
        ("@y.safetensors", np.complex128, "cannot record complex128"),
        ("@y.safetensors:__metadata__", np.int8, "reserves the name"),
        ("@y.npy:name", np.int8, "expected :NAME only after"),
        ("@y.npz:", np.int8, "expected an entry's name"),
        ("@./m.bin", np.int8, "would be lost"),
        ("@absent/y.bin", np.int8, "not a writable folder"),
        ("y.bin", np.int8, "expected @FILE"),
    ],
)
def test_a_refused_output_changes_no_file(second, dtype, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=message):
        write(["@m.bin", second], [np.int8([1]), np.ones(2, dtype)])
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
