"""A refusal names each operator that is the cause, its layer and the option at fault, before the compiler's text."""

import numpy as np
import onnx
import onnx.parser
import pytest

from boardrun import ModelError
from support import tflite_models
from support.commands import cli


def refusal(device, path, **options):
    with pytest.raises(ModelError) as caught:
        device.load(path, **options)
    return str(caught.value)


def written(folder, text):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19, "my" : 1]> {text}'), folder / "net.onnx"
    )
    return folder / "net.onnx"


def test_every_cause_is_named_and_no_other_layer(local_device, tmp_path):
    path = written(
        tmp_path,
        """net (float[1,8,9] x, float[5,5] m) => (float[1,2,4,5] y, float d, float[5,5] f) {
          [fine] t = Tanh(x)
          size = Constant<value_ints=[4,5]>() block = Constant<value_ints=[2,2]>()
          [folded] y = Col2Im<strides=[2,2], pads=[1,0,1,1]>(t, size, block)
          [volume] d = Det(m)
          [own] f = my.Frobnicate(m)
        }""",
    )
    causes, _, remedy = refusal(local_device, path).partition("\nExport the model with")
    assert 'Col2Im in "folded": it does not compile with' in causes
    assert 'Det in "volume": IREE gets it wrong' in causes
    assert 'Frobnicate in "own": IREE has no such operator' in causes
    assert "fine" not in causes and "docs/reference/operators.md" in remedy


@pytest.mark.long
def test_the_option_at_fault_comes_before_the_compilers_text(local_device, tmp_path):
    path = written(tmp_path, "net (float[4] x) => (float[4] y) { [tanh] y = Tanh(x) }")
    assert "because of these layers" not in refusal(local_device, path, compile_flags=["--no-such-flag"])
    path = written(tmp_path, "net (double[4] x) => (double[4] y) { n = Neg(x) [wide] y = Tanh(n) }")
    assert 'Tanh in "wide": IREE\'s maths library lacks' in (message := refusal(local_device, path))
    assert "Neg" not in message
    path = written(
        tmp_path,
        """net (int32 bins, int32 size, int32 rate, float low, float high) => (float[?,?] y)
        { [mel] y = MelWeightMatrix(bins, size, rate, low, high) }""",
    )
    ours, _, theirs = refusal(local_device, path).partition("The compiler said:")
    assert 'MelWeightMatrix in "mel": it does not compile with' in ours and "error:" in theirs


def test_operators_that_are_known_to_be_unsupported_start_no_compiler(local_device, tmp_path):
    path = written(
        tmp_path,
        """net (float[4] w, bool c) => (float[?] a, float[?] b, float[?] d) {
          x = Tanh(w)
          a = If(c) <then_branch = yes () => (p) { p = Neg(x) }, else_branch = no () => (q) { q = Unique(x) }>
          b = Loop(, c, x) <body = step (i, go, old) => (go, new) { new = my.Frobnicate(old) }>
          d = my.Distinct(x)
        }
        <domain: "my", opset_import: ["" : 19]> Distinct (all) => (some) { some = Unique(all) }""",
    )
    # The compiler would refuse this flag before it read any model.
    message = refusal(local_device, path, compile_flags=["--no-such-flag"])
    for cause in 'If in "a": Unique in "q": ', 'Loop in "b": Frobnicate in "new": ', 'Unique in "d": ':
        assert f"\n  {cause}" in message
    assert "no-such-flag" not in message


def test_the_weights_stay_out_of_the_message(local_device, tmp_path):
    model = onnx.load(path := written(tmp_path, "net (float[4] x) => (float[4] y) { y = Frobnicate(x, w) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(10**5, "f4"), "w"))
    onnx.save(model, path)
    assert "Frobnicate" in (message := refusal(local_device, path)) and len(message) < 2000


def test_each_tflite_cause_is_named(local_device, tmp_path):
    writer = tflite_models.Writer()
    x, state = writer.tensor("x", [2]), writer.tensor("state", [2], variable=True)
    total, added, own, last = (writer.tensor(name, [2]) for name in ("total", "added", "own", "fine"))
    writer.operator("CUMSUM", [x, writer.tensor("axis", [], "int32", data=0)], [total], "Cumsum")
    writer.operator("ADD", [total, state], [added], "Add")
    writer.operator("CUSTOM", [added], [own], custom="Frobnicate")
    writer.operator("ABS", [own], [last])
    (path := tmp_path / "net.tflite").write_bytes(writer.end_graph([x], [last]).content())
    message = refusal(local_device, path)
    assert 'CUMSUM in "total": ' in message and 'ADD in "added": it keeps state in "state"' in message
    assert 'Frobnicate in "own": it is a custom operator' in message and "ABS" not in message


@pytest.mark.parametrize("name", ["net.pt", "net.PTH", "it's.safetensors"])
def test_a_pytorch_file_gets_the_lines_that_export_it(local_device, tmp_path, name):
    (path := tmp_path / name).write_bytes(b"PK")
    _, *lines = refusal(local_device, path).splitlines()
    assert len(lines) == 2 and repr(str(path)) in lines[0] and "torch.export.save(" in lines[1]
    compile("\n".join(map(str.strip, lines)), "the lines", "exec")
    assert lines[1] in cli("run", path, "-d", "local", status=2).stderr
