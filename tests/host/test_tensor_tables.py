"""Tensors in text files. NumPy writes and reads them as the oracle."""

from pathlib import Path

import numpy as np
import pytest

from boardrun import InputError
from boardrun.tensors.reading import read_inputs
from boardrun.tensors.writing import parse_destinations, write_outputs
from boardrun_proto.signature import Argument, Signature
from support.commands import cli
from support.modules import SQUARE
from support.tensors import assert_same

TABLE = np.float32([[1.5, -2, 3], [4, 0.25, 600]])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(spec):
    (array,) = read_inputs([spec], Signature("f", (Argument("x"),), ()), 1 << 30)
    return array


@pytest.mark.parametrize("name", ["x.csv", "x.dat", "x"])
def test_text_is_numbers_even_where_its_size_fits_raw_bytes(name):
    Path(name).write_text("1.0,2.0,3.0,4.0\n")
    assert Path(name).stat().st_size == 4 * 4
    assert read(f"4xf32=@{name}").tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("content", [b"a,b,c,d\n1,2,3,4\n", "1,2,3,4".encode("utf-16")])
def test_text_under_another_suffix_may_have_a_header_or_be_utf16(content):
    Path("x.dat").write_bytes(content)
    assert len(content) == 4 * 4
    assert read("4xf32=@x.dat").tolist() == [1, 2, 3, 4]


def test_a_run_reads_and_writes_text():
    Path("x.csv").write_text("1,2,3,4\n")
    cli("run", SQUARE, "--input=@x.csv", "--output=@y.csv")
    assert np.loadtxt("y.csv", delimiter=",").tolist() == [1, 4, 9, 16]


@pytest.mark.parametrize(
    "content",
    [
        b"1.5,-2,3\r4,0.25,6e2",
        b"\xef\xbb\xbfa,b,c\r\n1.5, -2, 3,\r\n\r\n,,\r\n4,.25,600\r\n",
        b'Export of Monday\n\n"a";"b";"c"\n1,5;-2;3\n4;0,25;600\n',
        b'"1,5","-2","3"\n"4","0,25","600"\n',
        "1.5\t\u22122\t3\n4\t0.25\t600\n".encode("utf-16"),
        b"# a comment\n1.5 -2   3 # another\n4 0.25 600\n",
        b"[[1.5, -2, 3], [4, 0.25, 600]]",
        b"1.5\n-2\n3\n4\n0.25\n600\n",
    ],
)
def test_tables_as_people_save_them(content):
    Path("x.csv").write_bytes(content)
    assert_same(read("2x3xf32=@x.csv"), TABLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n5,6\n", "line 1: expected 3 values in each row"),
        ("1,2,3\n4,,6\n", "line 2"),
        ("1,2,3\n4,#N/A,6\n", "line 2"),
        ("N/A,0,0\n1,2,3\n4,5,6\n", "line 1: expected a number for float32, got 'N/A'"),
        ("1,5;2;3\n4;5;6.000,5\n", "line 2: cannot tell what the comma"),
        ("1,2,3\n", "expected 6 values"),
        ("1,000;2;3\n4;5;6\n", "line 1: cannot tell what the comma"),
    ],
)
def test_a_doubtful_table_is_refused(text, message):
    Path("x.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read("2x3xf32=@x.csv")


def test_integers_as_numpy_saves_them():
    np.savetxt("x.txt", np.int8([[1, -128], [127, 0]]))
    assert_same(read("2x2xi8=@x.txt"), np.int8([[1, -128], [127, 0]]))


def test_bytes_that_look_like_text_are_raw_in_a_bin_file():
    Path("x.bin").write_bytes(b"1,2,3,4\n")
    assert read("8xui8=@x.bin").tobytes() == b"1,2,3,4\n"


@pytest.mark.parametrize(("name", "delimiter"), [("y.csv", ","), ("y.tsv", "\t"), ("y.txt", " ")])
def test_written_digits_read_back_exactly(name, delimiter):
    array = np.float32([[1 / 3, 1e-40, np.inf], [-0.0, 3.4e38, np.nan]])
    write_outputs(parse_destinations([f"@{name}"], Signature("f", (), (Argument("y"),))), [array])
    assert_same(np.loadtxt(name, np.float32, delimiter=delimiter), array)
    assert_same(read(f"2x3xf32=@{name}"), array)


def test_appended_rows_start_on_a_line_of_their_own():
    Path("y.csv").write_text("1.5,-2,3")
    write_outputs(parse_destinations(["+y.csv"], Signature("f", (), (Argument("y"),))), [TABLE[1]])
    assert_same(np.loadtxt("y.csv", np.float32, delimiter=","), TABLE)
