import json
import re

import pytest

from boardrun import InputError
from boardrun.formats.signature_file import read_signature_file
from boardrun.util.config_files import MAX_BYTES
from boardrun_proto.signature import Argument, Quantization, Signature

CLEAN = """{"functions": {"main": {
  "inputs":  [{"name": "entrée", "shape": ["batch", null, 64], "dtype": "float32"}, {}],
  "outputs": [{"name": "scores", "shape": ["batch", 527], "dtype": "uint8",
               "quantization": {"scale": 0.25, "zero_point": 3}}]}}}
"""
EXPECTED = {
    "main": Signature(
        "main",
        (Argument("entrée", ("batch", None, 64), "float32"), Argument("")),
        (Argument("scores", ("batch", 527), "uint8", Quantization(0.25, 3)),),
    )
}


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new, 1).encode()


SAME = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16, as PowerShell writes": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "letter case": edited("float32", "Float32"),
    "MLIR float": edited("float32", "f32"),
    "MLIR unsigned": edited("uint8", "UI8"),
    "whole number with a point": edited("64", "64.0"),
    "question mark": edited("null", '"?"'),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_every_way_of_saving_gives_the_same_signature(tmp_path, content):
    path = tmp_path / "modèle (1).json"
    path.write_bytes(content)
    assert read_signature_file(path) == EXPECTED


REFUSED = [
    (edited('"shape"', '"shpae"'), 'main.inputs[0]: unknown key "shpae", expected one of name, shape'),
    (edited('"outputs"', '"Outputs"'), 'did you mean "outputs"?'),
    (edited(', "zero_point": 3', ""), 'outputs[0].quantization: expected the key "zero_point"'),
    (edited('"dtype"', '"name"'), 'inputs[0]: the key "name" appears twice'),
    (edited("{}", '{"name": "entrée"}'), 'inputs: expected a different name for each input, got "entrée"'),
    (edited("{}", '"mask"'), 'inputs[1]: expected keys with values, got "mask"'),
    (edited('["batch", 527]', '"1x527"'), 'outputs[0].shape: expected a list, got "1x527"'),
    (edited("64", "-1"), "shape[2]: expected a whole number from 0 to 2^40, a name, or null"),
    (edited("64", str(10**30)), "shape[2]: expected a whole number"),
    (edited("64", "true"), "shape[2]: expected a whole number"),
    (edited("64", "6.5"), "shape[2]: expected a whole number"),
    (edited("64", '"64"'), "shape[2]: expected a size without quotes"),
    (edited("64", ",".join("1" * 40)), "at most 32 items"),
    (edited("float32", "float"), "inputs[0].dtype: expected one of bool,"),
    (edited("0.25", "NaN"), "scale: expected a finite number"),
    (edited("0.25", "0"), "scale: expected greater than 0"),
    (edited("{}]", "{},]"), "not valid JSON"),
    (CLEAN.encode("cp1252"), "line 2 is not UTF-8"),
    (b"", "the file is empty"),
    (b"[]", "expected keys with values"),
    (b"[" * 40 + b"]" * 40, "at most 32 levels"),
    (b"[" * 100_000, "at most 32 levels"),
    (b" " * MAX_BYTES + CLEAN.encode(), "at most 4.0 MiB"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message[-40:] for _, message in REFUSED])
def test_a_bad_file_is_named_with_the_key_and_the_cause(tmp_path, content, message):
    path = tmp_path / "net.json"
    path.write_bytes(content)
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        read_signature_file(path)
    assert str(path) in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.json: cannot read it"):
        read_signature_file(tmp_path / "absent.json")


def test_a_long_list_of_problems_is_cut_short(tmp_path):
    path = tmp_path / "net.json"
    path.write_text(json.dumps({"functions": {"main": {"inputs": ["x" * 999] * 1000, "outputs": []}}}))
    with pytest.raises(InputError, match="and 995 more") as caught:
        read_signature_file(path)
    assert len(str(caught.value)) < 1500


def test_toml_is_read_by_the_same_rules(tmp_path):
    path = tmp_path / "net.TOML"
    text = '[functions.f]\r\ninputs = [{name = "x", shape = ["?", 2]}]\r\noutputs = []\r\n'
    path.write_bytes(text.encode("utf-8-sig"))
    assert read_signature_file(path) == {"f": Signature("f", (Argument("x", (None, 2)),), ())}
    path.write_bytes(f"{text}outputs = []\n".encode())
    with pytest.raises(InputError, match=r"not valid TOML: .*line 4"):
        read_signature_file(path)
