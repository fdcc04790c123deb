"""Tensors in .npy, .npz, .safetensors and raw files. NumPy and the safetensors library are the oracles."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

from boardrun import InputError
from boardrun.tensors.arrays import from_bytes
from boardrun.tensors.reading import named_files, read_expected_outputs, read_inputs
from boardrun.tensors.writing import parse_destinations, write_outputs
from boardrun_proto import dtypes
from boardrun_proto.signature import Argument, Signature
from support import MODELS
from support.commands import cli
from support.tensors import assert_same

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.int64([7, -8])
XY = (Argument("x"), Argument("y"))
ARCHIVES = pytest.mark.parametrize("suffix", [".npz", ".safetensors"])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*specs, arguments=XY, **keywords):
    return read_inputs(specs, Signature("f", arguments, ()), 1 << 30, **keywords)


def write(specs, outputs):
    write_outputs(parse_destinations(specs, Signature("f", (), XY[: len(outputs)])), outputs)


def save(name, **arrays):
    if name.lower().endswith(".safetensors"):
        return save_file(arrays, name, metadata={"by": "é"})
    with Path(name).open("wb") as file:
        return np.savez_compressed(file, **arrays)


def assert_holds(name, **expected):
    with Path(name).open("rb") as file:
        found = dict(np.load(file)) if name.endswith(".npz") else load_file(name)
    assert sorted(found) == sorted(expected)
    assert_same([found[key] for key in expected], expected.values())


@ARCHIVES
def test_entries_are_chosen_by_name(suffix):
    named, only, numbered = (f"{stem}{suffix}" for stem in ("named", "only", "numbered"))
    save(named, y=B, x=A, **{"serving/z:0": -A})
    save(only, other=A)
    save(numbered, arr_1=B, arr_0=A)
    for specs in ([f"@{named}"] * 2, [f"*{named}"], [f"*{numbered}"], [f"@{only}", f"*{named}"]):
        assert_same(read(*specs), [A, B])
    assert_same(read(f"@{named}:y", f"2x3xf32=@{named}:serving/z:0"), [B, -A])
    for spec, message in {
        f"@{numbered}": "named 'x', but .* has 'arr_.', 'arr_.'; choose one with",
        f"@{only}:x": "named 'x', but .* has 'other'",
        f"*{only}": "named 'x', 'y' .* has 'other'",
        f"+{only}": "no next one",
        f"6xf32=@{only}": r"expected float32\[6\] as written",
    }.items():
        with pytest.raises(InputError, match=message):
            read(spec)
    with pytest.raises(InputError, match="has 'arr_"):
        read("f32=1", f"*{numbered}")


def test_numbered_entries_are_in_the_order_of_their_numbers():
    arrays = list(np.arange(12.0).reshape(12, 1))
    np.savez("many.npz", *arrays)
    assert_same(read("*many.npz", arguments=tuple(Argument(f"a{n}") for n in range(12))), arrays)


@pytest.mark.parametrize("name", ["Données 1.NPZ", "é=1 .SafeTensors", "C:\\a.npz", "a.npz:b.npz", "d.npz:1/a.npz"])
def test_unusual_file_names_in_another_folder(name):
    folder = Path("base")
    (folder / name).parent.mkdir(parents=True)
    save(str(folder / name), x=A, z=B)
    specs = [f"@{name}", f"2xi64=@{name}:z"]
    if name == "a.npz:b.npz":
        save("base/a.npz", **{"b.npz": B})
    assert_same(read(*specs, folder=folder), [A, B])
    assert named_files(["4xf32=1", *specs, "(ignored)", "f32=+/b.bin"], folder=folder) == [
        folder / name,
        Path("/b.bin"),
    ]


def test_a_raw_file_takes_a_type_that_the_signature_gives_whole():
    A.tofile("a.DAT")
    assert_same(read("@a.DAT", arguments=(Argument("x", (2, 3), "float32"),)), [A])
    for shape, message in {(None, 3): "give the type too", (5,): "expected 20 bytes", (7,): "expected 28"}.items():
        for spec in ("@a.DAT", "*a.DAT"):
            with pytest.raises(InputError, match=message):
                read(spec, arguments=(Argument("x", shape, "float32"),))


def test_arrays_as_numpy_saves_them():
    half, byte = A.astype(ml_dtypes.bfloat16), A.astype(ml_dtypes.float8_e5m2)
    swapped = half.view("u2").byteswap().view(half.dtype.newbyteorder(">"))
    np.savez("f.npz", np.asfortranarray(A), A.astype(">f4"), half, swapped, byte)
    with Path("v3.npy").open("wb") as file:
        np.lib.format.write_array(file, A, version=(3, 0))
    assert_same(read(*(f"@f.npz:arr_{n}" for n in range(5)), "@v3.npy"), [A, A, half, half, byte, A])


SAFETENSORS_CODES = {"bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2", "uint16": "U16"}


@pytest.mark.parametrize("dtype", dtypes.BY_NAME)
def test_every_dtype_survives_every_format(dtype):
    for shape in ((), (0, 2), (5, 3)):
        type_ = dtypes.TensorType(dtype, shape)
        array = from_bytes(np.random.default_rng(0).bytes(type_.byte_size), type_).T
        write(["@o.npy", "@o.npz"], [array, array])
        with np.load("o.npz") as archive:
            loaded = [np.load("o.npy"), archive["y"]]
        assert_same([each.view(array.dtype) if dtype == "bfloat16" else each for each in loaded], [array] * 2)
        assert_same(read("@o.npy", "@o.npz"), [array] * 2)
        if dtype not in ("int4", "uint4", "complex128"):
            write(["@o.safetensors"], [array])
            ((name, entry),) = safetensors.deserialize(Path("o.safetensors").read_bytes())
            assert (name, tuple(entry["shape"]), bytes(entry["data"])) == ("x", array.shape, array.tobytes())
            assert entry["dtype"] == SAFETENSORS_CODES.get(dtype, entry["dtype"])
            save_file({"x": array.copy()}, "theirs.safetensors")
            assert_same(read("@o.safetensors", "@theirs.safetensors"), [array] * 2)


@ARCHIVES
def test_outputs_share_an_archive(suffix):
    name, odd = f"o{suffix}", np.int8([1, 2, 3])
    save(name, dropped=A)
    write([f"@{name}", f"@./{name}:é/b:0"], [odd, B])
    assert_holds(name, x=odd, **{"é/b:0": B})
    save(name, old=odd)
    write([f"+{name}", f"+{name}"], [A, B])
    assert_holds(name, old=odd, x=A, y=B)
    before = Path(name).read_bytes()
    for specs, message in (
        ([f"+{name}:new", f"+{name}"], "already has an entry named 'y'"),
        ([f"@{name}:y", f"@{name}"], "an earlier output goes to"),
        ([f"+{name}:new", f"@{name}"], "@ would drop"),
    ):
        with pytest.raises(InputError, match=message):
            parse_destinations(specs, Signature("f", (), XY))
    assert Path(name).read_bytes() == before
    write([f"+new{suffix}"], [A])
    assert_holds(f"new{suffix}", x=A)


def test_adding_to_safetensors_keeps_the_metadata():
    save("o.safetensors", old=A)
    write(["+o.safetensors"], [B])
    with safetensors.safe_open("o.safetensors", "np") as file:
        assert file.metadata() == {"by": "é"}


@pytest.mark.slow
@ARCHIVES
def test_a_damaged_archive_is_an_input_error_and_is_not_added_to(suffix):
    path = Path(f"f{suffix}")
    save(path.name, x=A)
    whole = path.read_bytes()
    for length in range(1, len(whole), 7):
        path.write_bytes(whole[:length])
        for attempt in (lambda: read(f"@{path}"), lambda: write([f"+{path}:new"], [B])):
            with pytest.raises(InputError, match=path.name):
                attempt()
    for at in range(len(whole) - A.nbytes * (suffix != ".npz")):  # safetensors has no checksum of its data
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        try:
            found = read(f"@{path}")
        except InputError:
            continue
        assert_same(found, [A])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": [10**12]}, "has 8 bytes for"),
        ({"shape": [2**28], "data_offsets": [0, 2**30]}, "past the end"),
        ({"shape": [-1, -2]}, "lacks a valid"),
        ({"data_offsets": [-8, 0]}, "lacks a valid"),
        ({"dtype": "F4"}, "got 'F4'"),
    ],
)
def test_a_lying_safetensors_header(changes, message):
    header = json.dumps({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes}).encode()
    Path("f.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    with pytest.raises(InputError, match=message):
        read("@f.safetensors")


def npy_header(*shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize(
    ("header", "method", "message"),
    [
        (npy_header(1 << 20, 1), zipfile.ZIP_DEFLATED, r"expected float32\[\?\], got float32\[1048576, 1\]"),
        (npy_header(1 << 40), zipfile.ZIP_DEFLATED, "at most 1.0 GiB"),
        (npy_header(1 << 27), zipfile.ZIP_DEFLATED, "expected 536870912 bytes"),
        (npy_header(2), zipfile.ZIP_DEFLATED, "more than its header says"),
        (npy_header(2), zipfile.ZIP_BZIP2, "unusually compressed"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\x7f", zipfile.ZIP_DEFLATED, "header claims"),
    ],
    ids=["shape", "limit", "short", "long", "bzip2", "header"],
)
def test_a_zip_bomb_takes_no_memory(header, method, message):
    with zipfile.ZipFile("f.npz", "w", method) as archive:
        archive.writestr("x.npy", header + bytes(4 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read("@f.npz", arguments=(Argument("x", (None,), "float32"),))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_pickles_and_arrays_longer_than_their_header_are_refused():
    np.savez("f.npz", x=np.array([{}]), y=B)
    Path("long.npy").write_bytes(npy_header(2) + A.tobytes())
    assert_same(read("@f.npz:y"), [B])
    for spec, message in {"@f.npz": "never loaded", "@long.npy": "as its header says"}.items():
        with pytest.raises(InputError, match=message):
            read(spec)


def test_a_file_of_another_dtype_needs_cast():
    np.save("wide.npy", A.astype(np.float64) + 0.1)
    arguments = (Argument("x", (2, 3), "float32"),)
    for reader in (read_inputs, read_expected_outputs):
        call = (["@wide.npy"], Signature("f", arguments, arguments), 1 << 20)
        with pytest.raises(InputError, match=r"got float64\[2, 3\] in wide.npy; --cast converts it"):
            reader(*call)
        assert_same(reader(*call, cast=True), [np.float32([[0.1, 1.1, 2.1], [3.1, 4.1, 5.1]])])


@pytest.mark.parametrize(
    ("spec", "expected", "refused"),
    [
        ("3xf64=1e-60 -inf nan", np.float32([0, -np.inf, np.nan]), "f64=3.5e38"),
        ("2xi64=2049 -65504", np.float16([2048, -65504]), "i32=65520"),
        ("2xf32=448 0.3", np.array([448, 0.3125], ml_dtypes.float8_e4m3fn), "f32=inf"),
        ("2xf64=-128 127", np.int8([-128, 127]), "f64=1.5"),
        ("2xbf16=255", np.uint8([255, 255]), "si8=-1"),
        ("1xf64=-9223372036854775808", np.int64([-(2**63)]), "f64=9223372036854775808"),
        ("1xui64=9223372036854775807", np.int64([2**63 - 1]), "ui64=9223372036854775808"),
        ("1xsi64=9223372036854775807", np.uint64([2**63 - 1]), "f32=nan"),
        ("2xi32=-8 7", np.array([-8, 7], ml_dtypes.int4), "i32=8"),
        ("2xf32=0 1", np.array([False, True]), "i32=2"),
        ("complex<f64>=2", np.float32(2), "complex<f32>=2+1j"),
        ("i1=1", np.complex64(1), "complex<f64>=inf+1e300j"),
    ],
)
def test_cast_only_rounds(spec, expected, refused):
    arguments = (Argument("x", None, expected.dtype.name),)
    assert_same(read(spec, arguments=arguments, cast=True), [expected])
    with pytest.raises(InputError, match=rf"{expected.dtype.name}, got .* at \[\]; --cast only rounds"):
        read(refused, arguments=arguments, cast=True)


@pytest.mark.slow
def test_the_commands_take_archives_and_cast(agent, monkeypatch):
    monkeypatch.setenv("BOARDRUN_TOKEN", agent.token)
    save("in.npz", b=np.float64([3, 4]), a=np.float64([0.5, 2]))
    save("want.safetensors", product=np.float64([1.5, 8]))
    call = (MODELS / "basics.mlir", "-d", agent.address, "--function=mul", "--input=*in.npz")
    checks = ("--output=@o.safetensors:c", "--expected-output=@want.safetensors")
    for command, *more in (("run", *checks), ("bench", "--runs=2"), ("profile",)):
        assert "--cast converts it" in cli(command, *call, *more, status=2).stderr
        cli(command, *call, *more, "--cast")
    assert_holds("o.safetensors", c=np.float32([1.5, 8]))
