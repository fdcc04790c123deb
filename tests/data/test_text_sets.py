"""Samples and labels in text files."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from boardrun import InputError
from boardrun_proto.signature import Argument, Signature
from support.data_sets import open_set, read_input, read_set, taking
from support.tensors import assert_same

X = np.float32([[1.5, -2, 3], [4, 0.25, 600], [7, 8, 9]])
Y = [2, 0, 1]
ROW = taking(("batch", 3))


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("1.5,-2,3,2\n4,.25,600,0\n7,8,9,1\n", "last"),
        ("label,pixel0,pixel1,pixel2\n2,1.5,-2,3\n0,4,.25,600\n1,7,8,9\n", "label"),
        ("1x1,1x2,1x3,label\n1.5,-2,3,2\n4,.25,600,0\n7,8,9,1\n", "-1"),
        ("a,digit,b,c\n1.5,2,-2,3\n4,0,.25,600\n7,1,8,9\n", "digit"),
        (",a,b,c,y\n17,1.5,-2,3,2.0\n3,4,.25,600,0.0\n9,7,8,9,1.0\n", "y"),
        (",0,1,2,3\n0,2,1.5,-2,3\n1,0,4,.25,600\n2,1,7,8,9\n", "first"),
        ("0,1,2,digit\n1.5,-2,3,2\n4,.25,600,0\n7,8,9,1\n", "digit"),
        ("0,1,2,3\n1.5,-2.0,3.0,2\n4.0,.25,600.0,0\n7.0,8.0,9.0,1\n", "3"),
        ("3,3,ash,elm,oak\n1.5,-2,3,2\n4,.25,600,0\n7,8,9,1\n", "last"),
        ("0,1.5,-2,3,2\n1,4,.25,600,0\n2,7,8,9,1\n", "last"),
        ("Id,a,b,c,Species\n1,1.5,-2,3,oak\n2,4,.25,600,ash\n3,7,8,9,elm\n", "Species"),
        ('"a" "b" "c" "y"\n"r1" 1.5 -2 3 2\n"r2" 4 .25 600 0\n"r3" 7 8 9 1\n', "y"),
        ("\ufeffsep=;\r\nMonday\r\n\r\na;b;c;y\r\n1,5;-2;3;2\r\n4;0,25;600;0\r\n;;;\r\n7;8;9;1\r\n", "y"),
        ("1,5 -2 3 2\n4 0,25 600 0\n7 8 9 1", "last"),
        ("oak|1.5|-2|3\nash|4|.25|600\nelm|7|8|9", "first"),
        ("# a b c y\n1.5\t-2\t3\t2\n4\t.25\t6e2\t0\n7\t8\t9\t1\n", "last"),
    ],
)
def test_tables_as_people_save_them(text, labels):
    Path("set.csv").write_bytes(text.encode())
    Path("set.CSV.gz").write_bytes(gzip.compress(text.lstrip("\ufeff").encode("utf-16")))
    for name in ("set.csv", "set.CSV.gz"):
        inputs, classes = read_set(name, ROW, labels)
        assert_same(inputs, X)
        assert classes == Y


@pytest.mark.parametrize(
    ("text", "labels", "message"),
    [
        ("1,2,3\n4,5\n", None, "set.csv: line 2: expected 3 cells, as on line 1, got 2"),
        ("a,b,c\n1,2,3\n4,,6\n", None, "set.csv: line 3: .* as value 2"),
        ("a,b,c\nNA,NA,NA\n4,5,6\n", None, "line 2: expected a number"),
        ("a,b,c\n?,?,1\n4,5,6\n", None, "line 2: expected a number"),
        ("a,b,c,label\n1,2,3,0\n", None, r"has 4 values; .* --labels, as first, last or its name \('label'\)"),
        ("1,2,3,0\n", "1", "first or last"),
        ("id,a,b\n1,2,3\n2,5,6\n", None, "has 2 values"),
        ("0,1,2\n3,4,5\n", None, "line 1 may be a sample"),
        ("0,1,2\n3.5,4,5\n", None, "line 1 may be a sample"),
        ("x,y,1\n3,4,5\n", None, "line 1: expected a number"),
        ("1,000;2;3\n4;5;6\n", None, "line 1: cannot tell what the comma"),
        ("1;2;3\n4;5;1.500\n", None, "line 2: cannot tell whether the point"),
        ("1,2,3,0\n4,5,6,O\n", "last", "all numbers or all names, .* line 2 of set.csv has 'O'"),
        ("1,2,3,0\n4,5,6,0.5\n", "last", "line 2 of set.csv has 0.5"),
        ("1,2,3,ash\n4,5,6,NA\n", "last", "line 2 of set.csv has 'NA'"),
        ("a,b,c\n", None, "has none"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(text, labels, message):
    Path("set.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_set("set.csv", ROW, labels)


def test_names_that_look_alike_get_a_warning(caplog):
    Path("set.csv").write_text("1.125;2.250;3.500;Ash\n4.000;5.000;6.000;ash.\n")
    inputs, classes = read_set("set.csv", ROW, "last")
    assert (inputs[0].tolist(), classes) == ([1.125, 2.25, 3.5], [0, 1])
    assert "'Ash' and 'ash.' look alike" in caplog.text


def test_a_file_that_is_cut_short_is_refused():
    Path("set.csv.gz").write_bytes(gzip.compress(b"1,2,3\n" * 1000)[:-12])
    with pytest.raises(InputError, match=r"set\.csv\.gz: it is damaged"):
        open_set("set.csv.gz", ROW)


def test_flat_rows_of_pixels_are_folded_and_scaled(caplog, monkeypatch):
    monkeypatch.setattr("boardrun.tensors.datasets.data_set._MOST_BYTES_KEPT", 1000)  # so it is read twice
    pixels = np.random.default_rng(0).integers(0, 256, (100, 784))
    np.savetxt("set.csv", pixels, "%d", ",", header=",".join(map(str, range(784))), comments="")
    inputs, _ = read_set("set.csv", taking((1, 1, 28, 28)), std=255)
    assert_same(inputs, np.float32(pixels / 255).reshape(100, 1, 28, 28))
    assert caplog.text.count("[784] as [1, 1, 28, 28]") == 1


def test_columns_go_to_the_inputs_of_their_names():
    signature = Signature("main", (Argument("age", (None, 1), "int64"), Argument("fare", (None, 1), "float32")), ())
    Path("set.csv").write_text("fare,port,age\n7.25,S,9007199254740993\n")
    (sample,) = open_set("set.csv", signature)
    assert_same(sample.inputs, [np.int64([[2**53 + 1]]), np.float32([[7.25]])])


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1\n",
        "2 0 1",
        "label,id,note\n2,1,a\n0,2,b\n1,3,c\n",
        "label\n2\n0\n1\n",
        ",0\n0,2\n1,0\n2,1\n",
        "2.000e+00\n0.000e+00\n1.000e+00\n",
        "0,0,1\n1,0,0\n0,1,0\n",
        "0,1,2\n0,0,1\n1,0,0\n0,1,0\n",
        "red oak\nash\nelm\n",
        "tree\noak\nash\nelm\n",
    ],
)
def test_labels_in_a_text_file(text):
    np.save("x.npy", X)
    Path("y.txt").write_text(text)
    assert read_set("x.npy", ROW, "y.txt")[1] == Y


@pytest.mark.parametrize(("text", "message"), [("2\n0\n", "3 samples, got 2 in y.txt"), ("0\n2\n0\n1\n", "got 4")])
def test_a_wrong_count_of_labels_is_refused(text, message):
    np.save("x.npy", X)
    Path("y.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        open_set("x.npy", ROW, "y.txt")


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (",a,b,c\n5,1.5,-2,3\n6,4,.25,600\n", (2, 3)),
        (",0,1,2\n0,1.5,-2,3\n1,4,.25,600\n", (2, 3)),
        ("0,1,2\n1.5,-2,3\n4,.25,600\n", (2, 3)),
        ("0,1.5,-2,3\n1,4,.25,600\n", (2, 3)),
        ("a;b;c\n1,5;-2;3\n4;0,25;600\n", (None, 3)),
    ],
)
def test_one_input_from_pandas(text, shape):
    Path("x.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_same(read_input("@x.csv.gz", taking(shape)), X[:2])
