"""One multiplication through each way to call a model, against `Model.run`."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

from harness import SIZES, median_ms, operands, print_table

import boardrun
from support.agents import running_agent
from support.tflite_models import Writer

CALLS = {"4 KiB": 200, "602 KB": 40, "64 MiB": 1}  # in each round


def write_model(path, size):
    writer = Writer()
    a, b, product = (writer.tensor(name, [size]) for name in ("a", "b", "product"))
    writer.operator("MUL", [a, b], [product], "Mul")
    writer.end_graph([a, b], [product])
    path.write_bytes(writer.content())
    return path


def through_model(stack, address, path):
    model = stack.enter_context(boardrun.connect(address)).load(path, verify=False)
    return lambda a, b: model.run(a, b).outputs[0]


def through_session(stack, address, path, *, sets_both=True):
    session = stack.enter_context(boardrun.ExecutionSession(address))
    session.load_model(path, verify=False)

    def multiply(a, b):
        session.set_input(0, a)
        if sets_both or session.result is None:
            session.set_input(1, b)
        session.run()
        return session.get_output(0)

    return multiply


def through_interpreter(stack, address, path):
    interpreter = stack.enter_context(boardrun.Interpreter(path, device=address, verify=False))
    interpreter.allocate_tensors()

    def multiply(a, b):
        interpreter.set_tensor(0, a)
        interpreter.set_tensor(1, b)
        interpreter.invoke()
        return interpreter.get_tensor(2)

    return multiply


def measure(size, addresses, folder):
    path = write_model(folder / f"mul{SIZES[size]}.tflite", SIZES[size])
    with ExitStack() as stack:
        contenders = {
            "`Model.run`": through_model(stack, addresses[0], path),
            "`ExecutionSession`": through_session(stack, addresses[1], path),
            "`ExecutionSession`, one input set once": through_session(stack, addresses[2], path, sets_both=False),
            "`Interpreter`": through_interpreter(stack, addresses[3], path),
        }
        ms = median_ms(contenders, *operands(size), CALLS[size])
    plain = ms.pop("`Model.run`")
    return [(size, name, time, plain, time / plain) for name, time in ms.items()]


def start_agent(stack):
    """Each contender holds a device of its own."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    agent = stack.enter_context(running_agent(folder))
    return f"{agent.address}?token_file={quote(str(folder / 'token'))}"


if __name__ == "__main__":
    with ExitStack() as running:
        agents = [start_agent(running) for _ in range(4)]
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory()))
        rows = [row for size in CALLS for row in measure(size, agents, scratch)]
    print_table(["Tensors", "Interface", "Its time (ms)", "`Model.run` (ms)", "Ratio"], rows)
