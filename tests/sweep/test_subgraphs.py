"""TFLite's branches and composites, beyond what the sweep can ask LiteRT."""

import numpy as np
import pytest

from boardrun import InputError, ModelError
from boardrun.formats.tflite import reader
from boardrun.rewriting.repairs import RefusedError
from support.tflite_models import Writer
from sweep.cases import make_cases
from sweep.running import judge

X = np.float32([1, -2, 3])


def branching(then, otherwise, count=1):
    """Each branch is a function of the writer and its input, which returns its outputs."""
    writer = Writer()
    condition, x = writer.tensor("condition", [], "bool"), writer.tensor("x", [3])
    outputs = [writer.tensor(f"y{place}", [3]) for place in range(count)]
    writer.operator("IF", [condition, x], outputs, "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    writer.end_graph([condition, x], outputs)
    for write in (then, otherwise):
        x = writer.tensor("given", [3])
        writer.end_graph([x], write(writer, x))
    return writer


def layer(name, *, custom=None, shape=(3,), repeats=1):
    def write(writer, x):
        y = writer.tensor("inner", shape)
        writer.operator(name, [x], [y], custom=custom)
        return [y] * repeats

    return write


def composite_of(number):
    def write(writer, x):
        y = writer.tensor("block", [3])
        writer.operator("STABLEHLO_COMPOSITE", [x], [y], "StableHLOComposite", decompositionSubgraphIndex=number)
        return [y]

    return write


@pytest.fixture
def saved(tmp_path):
    def save(writer):
        (tmp_path / "net.tflite").write_bytes(writer.content())
        return tmp_path / "net.tflite"

    return save


@pytest.mark.parametrize(
    ("write", "said"),
    [
        (layer("CUSTOM", custom="Frobnicate"), "it is a custom operator"),
        (layer("CUSTOM", custom="FlexErf"), "it is a Flex operator"),
        (layer("STABLEHLO_CBRT"), "has a conversion of it"),
        (layer("WHERE"), "has a conversion of it"),
    ],
)
def test_an_unsupported_layer_in_a_subgraph_is_refused_and_no_other_is_tried(saved, write, said):
    writer = branching(layer("ABS"), composite_of(3))
    x = writer.tensor("x", [3])
    path = saved(writer.end_graph([x], write(writer, x)))
    with pytest.raises(RefusedError, match=said):
        reader.read(path, {}, None)
    (suspect,) = reader.suspects(path, {})
    assert said in suspect.reason and not suspect.model


@pytest.mark.parametrize(
    ("otherwise", "said"),
    [
        (composite_of(2), '"subgraph 2" calls itself'),
        (composite_of(7), "subgraph 2 calls subgraph 7, but the file has only 3"),
        (layer("ABS", repeats=2), "expected a subgraph with 1 outputs, got one with 2"),
        (layer("ABS", shape=(1, 3)), r"its branches give float32\[3\] and float32\[1, 3\]"),
    ],
)
def test_calls_that_cannot_be_made_are_refused(saved, otherwise, said):
    with pytest.raises((ModelError, RefusedError), match=said):
        reader.read(saved(branching(layer("ABS"), otherwise)), {}, None)


@pytest.mark.long
def test_an_old_file_whose_branch_returns_one_tensor_twice_is_right_and_verified(local_device, saved):
    writer = branching(layer("NEG", repeats=2), lambda writer, x: [x, x], count=2)
    for subgraph in writer.model.subgraphs:
        for tensor in subgraph.tensors:
            tensor.hasRank = False
    model = local_device.load(saved(writer))
    for condition, expected in ((True, -X), (False, X)):
        np.testing.assert_array_equal(model.run(np.array(condition), X).outputs, [expected] * 2)
        assert model.verify(np.array(condition), X)


@pytest.mark.long
def test_only_the_branch_that_is_taken_can_fail(local_device, saved):
    def look_up(writer, x):
        indices, found = writer.tensor("indices", [3], "int32"), writer.tensor("found", [3])
        writer.operator("CAST", [x], [indices])
        writer.operator("EMBEDDING_LOOKUP", [indices, writer.tensor("table", [2], data=[5, 6])], [found])
        return [found]

    model = local_device.load(saved(branching(look_up, layer("ABS"))), verify=False)
    np.testing.assert_array_equal(model.run(np.array(False), X).outputs[0], abs(X))
    with pytest.raises(InputError, match='EMBEDDING_LOOKUP in "found"'):
        model.run(np.array(True), X)


@pytest.mark.long
def test_a_reset_clears_what_branches_assigned(local_device, tmp_path):
    (case,) = make_cases(0, "IF branches_with_state float32 1$")
    (path := tmp_path / "net.tflite").write_bytes(case.model)
    model = local_device.load(path)
    assert judge(model, [case])[case.name].kind == "right"
    assert judge(model, [case])[case.name].kind == "wrong"
    model.reset()
    assert judge(model, [case])[case.name].kind == "right"
    assert model.verify()


@pytest.mark.long
def test_loops_and_branches_get_the_sizes_that_the_file_stores(local_device, tmp_path):
    (case,) = make_cases(0, "IF nested_branches int8 2$")
    (path := tmp_path / "net.tflite").write_bytes(case.model)
    assert local_device.load(path).signature().outputs[0].shape == (1, 37)
    assert local_device.load(path, dynamic=True).signature().outputs[0].shape == (None, 37)
