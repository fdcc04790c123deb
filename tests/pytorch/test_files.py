"""All that is read from a .pt2 file without PyTorch. These write small files by the schema, so they need none."""

import json
import pickle
import subprocess
import sys
import zipfile

import pytest

import boardrun
from boardrun.formats.torch.program import Program
from boardrun.util import extras
from support.commands import cli

SYMBOL = "Symbol('s0', positive=True, integer=True)"


def dynamic(formula, example):
    return {"as_expr": {"expr_str": formula, "hint": {"as_int": example}}}


def node(operator, module="", **arguments):
    inputs = [{"name": name, "arg": value} for name, value in arguments.items()]
    stack = f"root,,Net;inner,{module},Layer" if module else "root,,Net"
    return {"target": f"torch.ops.{operator}", "inputs": inputs, "metadata": {"nn_module_stack": stack}}


def document(inputs=None, nodes=(), **fields):
    """`inputs` has the sizes of each. The first is also the output."""
    inputs = inputs or {"x": [{"as_int": 4}]}
    tensors = [{"as_tensor": {"name": name}} for name in inputs]
    leaf = {"type": None, "context": None, "children_spec": []}
    module = {
        "graph": {
            "inputs": tensors,
            "outputs": tensors[:1],
            "nodes": list(nodes),
            "tensor_values": {name: {"dtype": 7, "sizes": sizes} for name, sizes in inputs.items()},
        },
        "signature": {
            "input_specs": [{"user_input": {"arg": each}} for each in tensors],
            "output_specs": [{"user_output": {"arg": tensors[0]}}],
        },
        "module_call_graph": [{"signature": {"out_spec": json.dumps([1, leaf])}}],
    }
    return {"graph_module": module, "range_constraints": {}, "schema_version": {"major": 8, "minor": 20}} | fields


def entries(content):
    return {
        "archive_version": "0",
        "models/model.json": json.dumps(content),
        "data/weights/model_weights_config.json": '{"config": {}}',
        "data/constants/model_constants_config.json": '{"config": {}}',
    }


@pytest.fixture
def read(tmp_path):
    def read(files):
        with zipfile.ZipFile(tmp_path / "net.pt2", "w") as archive:
            for name, content in files.items():
                archive.writestr(f"net/{name}", content)
        return Program(tmp_path / "net.pt2")

    return read


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "is_installed", lambda module: module != "torch")
    (tmp_path / "net.pt2").write_bytes(b"PK")
    assert "pip install '.[torch]'" in cli("run", tmp_path / "net.pt2", "-d", "local", status=2).stderr


def test_the_host_does_not_import_pytorch():
    code = "import sys, boardrun.cli, boardrun.formats.torch.program; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"archive_version": "0", "data/aotinductor/model/a.so": ""}, "an AOTInductor package"),
        ({"data.pkl": ""}, "from torch.save or torch.jit.save"),
        ({"notes.txt": ""}, "a zip archive without an exported program"),
        (entries(document()) | {"archive_version": "1"}, "from a newer PyTorch"),
        (entries(document(schema_version={"major": 9}, torch_version="3.1")), "from PyTorch 3.1, whose format"),
        (entries(document(torch_version="2.8.0")) | {"data/weights/model.pt": ""}, "2.8.0, which pickled the weights"),
        ({"archive_version": "0", "models/a.json": "", "models/b.json": ""}, r"several programs \(a, b\)"),
        (entries(document()) | {"byteorder": "big"}, "big-endian"),
        (entries(document()) | {"models/model.json": "{"}, "a damaged one"),
        (entries(document(graph_module={})), "a damaged one"),
        ({}, "a damaged one"),
    ],
)
def test_a_file_of_another_kind_is_called_that(read, files, words):
    with pytest.raises(boardrun.ModelError, match=words):
        read(files)


def test_a_truncated_file_is_damaged(read, tmp_path):
    read(entries(document()))
    path = tmp_path / "net.pt2"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(boardrun.ModelError, match="a damaged one"):
        Program(path)


@pytest.mark.parametrize(
    "content",
    [
        document({"x=print(1)": []}),
        document({"x": [dynamic("print(1)", 2)]}),
        document({"x": [dynamic("Add('print(1)')", 2)]}),
        document({"x": [dynamic(f"{SYMBOL}.func", 2)]}),
        document({"x": [dynamic({"print(1)": 1}, 2)]}),
        document({"x": [dynamic(SYMBOL, "print(1)")]}),
        document(nodes=[node("aten.relu.default", **{"a=print(1), b": {"as_int": 1}})]),
        document(nodes=[node("higher_order.cond", branch={"as_operator": "torch.os.getcwd"})]),
    ],
)
def test_text_that_pytorch_would_run_is_refused(read, content):
    with pytest.raises(boardrun.ModelError, match="could run as code"):
        read(entries(content))


def test_an_input_may_be_named_as_a_key_of_the_schema_is(read):
    program = read(entries(document({"name": [], "expr_str": [], "metadata": []})))
    assert [each.name for each in program.inputs] == ["name", "expr_str", "metadata"]


@pytest.mark.parametrize("operator", ["aten.from_file.default", "mine.fused.default", "higher_order.with_effects"])
def test_an_operator_that_is_not_pytorchs_arithmetic_is_refused(read, operator):
    with pytest.raises(boardrun.ModelError, match=f'{operator} in "head" is not one of'):
        read(entries(document(nodes=[node(operator, "head")])))


def test_layers_go_by_the_modules_names(read):
    nodes = [
        node("aten.conv2d.default", "layer1.0.conv1"),
        node("aten.relu_.default", "layer1.0.relu"),
        node("aten.add_.Tensor", "layer1.0"),
        node("aten.relu_.default", "layer1.0.relu"),
        node("aten.sym_size.int", "norm"),
        node("aten.layer_norm.default", "norm"),
        node("aten.sigmoid.default", "gate"),
        node("aten.mul.Tensor", "gate"),
        node("aten.flatten.using_ints"),
    ]
    assert [layer.name for layer in read(entries(document(nodes=nodes))).layers] == [
        *("layer1.0.conv1", "layer1.0.relu", "layer1.0/add", "layer1.0.relu#2"),
        *("norm/sym_size", "norm", "gate/sigmoid", "gate/mul", "flatten"),
    ]


@pytest.fixture
def sizes(read):
    """`x` has from 4 to 20 rows but not 6, `y` has twice as many and one more, and `z` has a multiple of 5."""
    inputs = {
        "x": [dynamic(SYMBOL, 8)],
        "y": [dynamic(f"Add(Mul(Integer(2), {SYMBOL}), Integer(1))", 17), dynamic(SYMBOL, 8)],
        "z": [dynamic("Mul(Integer(5), Symbol('s1'))", 10)],
    }
    ranges = {"s0": {"min_val": 4, "max_val": 20}, "s1": {"min_val": 2, "max_val": None}}
    guards = ["L['x'].size()[0] != 6", "L['x'].stride()[0] == 1", "print(1)"]
    return read(entries(document(inputs, range_constraints=ranges, guards_code=guards))).sizes


@pytest.mark.parametrize(
    ("given", "broken"),
    [
        ({"x.0": 3}, "x.0 >= 4"),
        ({"x.0": 21}, "x.0 <= 20"),
        ({"x.0": 6}, "x.0 != 6"),
        ({"x.0": 5, "y.0": 10}, r"y.0 == 2 \* x.0 \+ 1"),
        ({"z.0": 7}, r"z.0 == 5 \* \(z.0 // 5\)"),
    ],
)
def test_sizes_must_be_as_they_were_exported(sizes, given, broken):
    sizes.check({"x.0": 20, "y.0": 41, "z.0": 5})
    with pytest.raises(boardrun.ModelError, match=f"expected sizes with {broken}, as the program was exported, got"):
        sizes.check(given)


def test_a_fixed_size_fixes_those_that_follow_from_it(sizes):
    assert sizes.implied_by({"y.0": 11}) == {"x.0": 5, "y.0": 11}


def test_seeded_sizes_are_the_nearest_that_are_allowed(sizes):
    nearest = pickle.loads(pickle.dumps(sizes.nearest_shapes))
    wished = [(32,), (32, 32), (29,)]
    assert nearest(wished, [(None,), (None, None), (None,)]) == [(20,), (41, 20), (30,)]
    assert nearest(wished, [(4,), (None, 4), (None,)]) == [(4,), (9, 4), (30,)]
