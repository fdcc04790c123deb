"""TFLite models whose state lasts from call to call."""

import numpy as np
import psutil
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT

from boardrun import Interpreter
from support import tflite_models

STEP = np.float32([1, 2])


@pytest.fixture
def accumulator(tmp_path, monkeypatch):
    monkeypatch.setenv("BOARDRUN_CACHE", str(tmp_path / "cache"))  # which remembers passes
    (path := tmp_path / "total.tflite").write_bytes(tflite_models.accumulator())
    return path


def test_a_resource_variable_lasts_until_a_reset(local_device, accumulator):
    model = local_device.load(accumulator)
    assert model.run(0 * STEP).outputs[0].tolist() == [10, 20]  # a warm-up, after which the next call would be checked
    assert [result.outputs[0].tolist() for result in model.run_many([STEP] * 2)] == [[11, 22], [12, 24]]
    assert model.verify(STEP)
    assert model.run(STEP).outputs[0].tolist() == [13, 26]
    model.reset()
    assert model.run(STEP).outputs[0].tolist() == [11, 22]


def test_a_measurement_gives_no_false_alarm(local_device, accumulator):
    model = local_device.load(accumulator)
    model.benchmark(STEP, runs=3, warmup=0)
    assert model.run(0 * STEP).outputs[0].tolist() == [13, 26]
    assert model.run(STEP).outputs[0].tolist() == [14, 28]


def memory(dtype="float32", scale=None):
    """An SVDF that gives its input, plus 2 times the one before, plus 4 times the one before that."""
    writer = tflite_models.Writer()
    inputs = [
        writer.tensor("x", [1, 1], dtype, scale),
        writer.tensor("weights", [1, 1], dtype, scale, data=[1]),
        writer.tensor("by age", [1, 3], dtype, scale, data=[4, 2, 1]),
        writer.tensor("bias", [1], "int32" if scale else dtype, scale, data=[0]),
        writer.tensor("state", [1, 3], dtype, scale, -50 if scale else 0, variable=True),
    ]
    writer.operator(
        "SVDF", inputs, [y := writer.tensor("y", [1, 1], dtype, scale)], "SVDF", rank=1, fusedActivationFunction=1
    )
    return writer.end_graph(inputs[:1], [y]).content()


def test_the_interpreter_keeps_and_clears_state_as_litert_does():
    def script(interpreter):
        interpreter.allocate_tensors()
        for step in 1, 3, 5, 0, 7, 2:
            if not step:
                interpreter.reset_all_variables()
            interpreter.set_tensor(0, np.float32([[step]]))
            interpreter.invoke()
            yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).item()

    with Interpreter(model_content=memory(), device="local") as ours:
        assert list(script(ours)) == list(script(LiteRT(model_content=memory()))) == [1, 5, 15, 0, 7, 16]


def test_the_interpreter_neither_goes_on_nor_shows_outputs_after_losing_its_state():
    earlier = set(psutil.Process().children())
    with Interpreter(model_content=memory(), device="local", verify=False) as interpreter:
        (agent,) = set(psutil.Process().children()) - earlier
        interpreter.allocate_tensors()
        output = interpreter.get_output_details()[0]["index"]
        interpreter.set_tensor(0, np.float32([[1]]))
        interpreter.invoke()
        (template,) = agent.children()
        for worker in template.children():
            worker.kill()
        with pytest.raises(RuntimeError, match=r"reset_all_variables\(\)"):
            interpreter.invoke()
        with pytest.raises(RuntimeError, match="lost its state"):
            interpreter.invoke()
        with pytest.raises(ValueError, match="the last invoke failed"):
            interpreter.get_tensor(output)
        assert interpreter.get_output_details()[0]["shape"].tolist() == [1, 1]

        interpreter.reset_all_variables()
        interpreter.invoke()
        assert interpreter.get_tensor(output).item() == 1


def test_an_int8_state_starts_at_its_zero_point_and_is_verified(local_device, tmp_path):
    (path := tmp_path / "svdf.tflite").write_bytes(memory("int8", 1.0))
    model = local_device.load(path)
    assert [model.run(np.int8([[step]])).outputs[0].item() for step in (1, 3, 5)] == [1, 5, 15]
    assert model.verify()


def test_an_assignment_inside_a_loop_lasts(local_device, tmp_path):
    """A loop counts down from its input, and adds each count to a variable, which is read before and after it."""
    writer = tflite_models.Writer()

    def variable():
        handle = writer.tensor("handle", [], "resource")
        writer.operator("VAR_HANDLE", [], [handle], "VarHandle", sharedName="total", container="")
        return handle

    def numbers(*names):
        return [writer.tensor(name, [], "int32") for name in names]

    given, last, before, after = numbers("given", "last", "before", "after")
    writer.operator("READ_VARIABLE", [handle := variable()], [before])
    writer.operator("WHILE", [given], [last], "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    writer.operator("READ_VARIABLE", [handle], [after])
    writer.end_graph([given], [before, after, last])
    (count,), goes_on = numbers("tested"), writer.tensor("goes on", [], "bool")
    writer.operator("GREATER", [count, writer.tensor("zero", [], "int32", data=0)], [goes_on])
    writer.end_graph([count], [goes_on], name="condition")
    count, old, new, less = numbers("count", "old", "new", "less")
    writer.operator("READ_VARIABLE", [handle := variable()], [old])
    writer.operator("ADD", [old, count], [new], "Add")
    writer.operator("ASSIGN_VARIABLE", [handle, new], [])
    writer.operator("SUB", [count, writer.tensor("one", [], "int32", data=1)], [less], "Sub")
    (path := tmp_path / "net.tflite").write_bytes(writer.end_graph([count], [less], name="body").content())
    model = local_device.load(path, verify=False)
    assert [list(model.run(np.int32(count)).outputs) for count in (3, 2)] == [[0, 6, 0], [6, 9, 0]]
