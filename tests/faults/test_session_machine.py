"""A session's operations in any order, from a raw client, held against a model of what the .proto promises."""

import hashlib
from dataclasses import dataclass, field

import grpc
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from boardrun_proto import messages as pb
from support.damage import QUICK_AND_LONG
from support.modules import BASICS, compiled
from support.raw import raw_session

MODELS, MEMORIES = st.sampled_from([1, 1, 1, 1, 2, 0]), st.sampled_from([1, 1, 1, 2, 2, 0])
BYTES, SIZES, INDICES = st.binary(max_size=5), st.sampled_from([0, 1, 1, 2, 8]), st.sampled_from([0, 1, 0, 1, 2])
# The bytes of an int8 vector, or a memory and the length of one.
INPUTS = BYTES | st.tuples(st.sampled_from([1, 1, 2]), SIZES)
CALLS = st.one_of(
    st.just(("tick", ())),
    st.tuples(st.just("swap"), st.tuples(INPUTS, INPUTS)),
    st.tuples(st.just("swap"), st.sampled_from([(), (), (b"x",)])),
)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["load_model", "load_model", "unload_model", "reset_model", "crash"]), MODELS),
    st.tuples(st.just("run"), MODELS, CALLS),
    st.tuples(st.sampled_from(["run"] * 4 + ["benchmark"] * 2 + ["profile"]), MODELS, CALLS),
    st.tuples(st.just("set_input"), MODELS, INDICES, INPUTS),
    st.tuples(st.just("get_output"), MODELS, INDICES),
    st.tuples(st.just("keep_output"), MODELS, INDICES, MEMORIES),
    st.tuples(st.just("alloc_mem"), MEMORIES, SIZES) | st.tuples(st.just("free_mem"), MEMORIES),
    st.tuples(st.just("write_mem"), MEMORIES, SIZES, BYTES),
    st.tuples(st.just("read_mem"), MEMORIES, SIZES, SIZES),
)
_RUNS = 2


class Refusal(Exception):
    pass


def require(condition, code=pb.Error.BAD_INPUT):
    if not condition:
        raise Refusal(code)


@dataclass
class Loaded:
    ticks: int = 0
    inputs: dict = field(default_factory=dict)
    outputs: tuple = ()
    has_state: bool = False
    has_lost_state: bool = False


class Expected:
    """Each method changes the state, and returns the data of its answer, as the operation of that name must."""

    def __init__(self):
        self.models, self.memory, self.is_cancelled = {}, {}, False

    def load_model(self, model):
        require(model and model not in self.models)
        self._start()
        self.models[model] = Loaded()

    def unload_model(self, model):
        self.models.pop(model, None)

    def reset_model(self, model):
        loaded = self._model(model)
        self._start()
        loaded.ticks = 0
        loaded.has_state = loaded.has_lost_state = False

    def crash(self, model):
        loaded, _ = self._stage(model, "gather", ())
        loaded.has_lost_state = loaded.has_state
        raise Refusal(pb.Error.CRASHED)

    def set_input(self, model, index, given):
        require(index < 2)
        self._bytes(given)
        self._model(model).inputs[index] = given

    def run(self, model, call):
        loaded, values = self._stage(model, *call)
        loaded.ticks += call[0] == "tick"
        loaded.outputs = (loaded.ticks.to_bytes(4, "little"),) if call[0] == "tick" else values[::-1]

    def benchmark(self, model, call):
        self._stage(model, *call)[0].ticks += _RUNS * (call[0] == "tick")

    def profile(self, model, call):
        self._stage(model, *call)

    def get_output(self, model, index):
        require(index < len(self._model(model).outputs))
        return self._model(model).outputs[index]

    def keep_output(self, model, index, memory):
        output = self.get_output(model, index)
        self.alloc_mem(memory, len(output))
        self.write_mem(memory, 0, output)

    def alloc_mem(self, memory, size):
        require(memory and memory not in self.memory)
        self.memory[memory] = bytearray(size)

    def free_mem(self, memory):
        self.memory.pop(memory, None)

    def write_mem(self, memory, offset, data):
        self.read_mem(memory, offset, len(data))
        self.memory[memory][offset : offset + len(data)] = data

    def read_mem(self, memory, offset, size):
        require(memory in self.memory and offset + size <= len(self.memory[memory]))
        return bytes(self.memory[memory][offset : offset + size])

    def _start(self):
        require(not self.is_cancelled, pb.Error.CANCELLED)

    def _model(self, model):
        require(model in self.models)
        return self.models[model]

    def _bytes(self, given):
        return given if isinstance(given, bytes) else self.read_mem(given[0], 0, given[1])

    def _stage(self, model, function, inputs):
        loaded = self._model(model)
        loaded.outputs = ()
        if function == "swap":
            inputs = inputs or [value for _, value in sorted(loaded.inputs.items())]
            require(len(inputs) == 2)
        values = tuple(map(self._bytes, inputs))
        self._start()
        require(not loaded.has_lost_state, pb.Error.BAD_MODEL)
        loaded.has_state |= function == "tick"
        return loaded, values


def vector(given):
    memory, size = (0, len(given)) if isinstance(given, bytes) else given
    return {"tensor": {"dtype": "int8", "shape": [size]}, "memory": memory}


def encoded(file, kind, number, *rest):
    """A step's operation, and its data."""
    match kind, *rest:
        case ("load_model",):
            return {kind: {"model": number, "module": file}}, b""
        case ("crash",):
            inputs = [{"tensor": {"dtype": "float32", "shape": [4]}}, {"tensor": {"dtype": "int32", "shape": [1]}}]
            far = (2**29 + 12345).to_bytes(4, "little")
            return {"run": {"model": number, "function": "gather", "inputs": inputs}}, bytes(16) + far
        case "run" | "benchmark" | "profile", (function, inputs):
            call = {"model": number, "function": function, "inputs": list(map(vector, inputs))}
            fields = {"run": call, "profile": {"call": call}, "benchmark": {"call": call, "runs": _RUNS, "warmup": 0}}
            return {kind: fields[kind]}, b"".join(given for given in inputs if isinstance(given, bytes))
        case "set_input", index, given:
            fields = {"model": number, "function": "swap", "index": index, "input": vector(given)}
            return {kind: fields}, given if isinstance(given, bytes) else b""
        case "write_mem", offset, data:
            return {kind: {"memory": number, "offset": offset, "size": len(data)}}, data
    names = {"alloc_mem": ["memory", "size"], "free_mem": ["memory"], "read_mem": ["memory", "offset", "size"]}
    return {kind: dict(zip(names.get(kind, ["model", "index", "memory"]), (number, *rest), strict=False))}, b""


class Machine(RuleBasedStateMachine):
    def __init__(self, agent, module):
        super().__init__()
        self.agent, self.module, self.expected, self.batches = agent, module, Expected(), 1
        self.file = {"sha256": hashlib.sha256(module).hexdigest(), "size": len(module)}
        self.connection = raw_session(agent, opened=False)
        self.session = self.connection.__enter__()
        self.number = self.session.batch(pb.Operation(open={}))[0][0].opened.session

    def teardown(self):
        self.connection.__exit__(None, None, None)

    @initialize()
    def start(self):
        self.session.batch(pb.Operation(put_file={"file": self.file}), data=self.module)
        self.send([("load_model", 1), ("alloc_mem", 1, 8), ("write_mem", 1, 0, b"12345678")])

    @rule(steps=st.lists(STEPS, min_size=1, max_size=4), cuts=st.lists(st.integers(0, 12), max_size=2))
    def batch(self, steps, cuts):
        self.send(steps, cuts)
        self.look()

    @rule(steps=st.lists(STEPS, min_size=1, max_size=3), offset=st.sampled_from([0, 0, -1]))
    def cancel(self, steps, offset):
        """Cancels the next batch, or one that has ended."""
        request = pb.CancelRequest(session=self.number, batches=[self.batches + 1 + offset])
        with grpc.insecure_channel(self.agent.target) as channel:
            cancel = channel.unary_unary("/boardrun.v1.Agent/Cancel")
            cancel(request.SerializeToString(), metadata=[("authorization", f"Bearer {self.agent.token}")])
        self.expected.is_cancelled = offset == 0
        self.send(steps)
        self.expected.is_cancelled = False
        self.look()

    @rule(kind=st.sampled_from(["run", "benchmark", "run", "profile", "run", "run"]), call=CALLS)
    def call(self, kind, call):
        """Left to chance, nearly every call would be refused."""
        self.send([("load_model", 1)] * (1 not in self.expected.models) + [(kind, 1, call)])
        self.look()

    def look(self):
        for number, content in self.expected.memory.items():
            self.send([("read_mem", number, 0, len(content))])
        for number in self.expected.models:
            self.send([("get_output", number, 0), ("get_output", number, 1)])

    def send(self, steps, cuts=()):
        operations, payloads = zip(*(encoded(self.file, *step) for step in steps), strict=True)
        data, edges = b"".join(payloads), sorted(cuts)
        first, *others = (data[start:end] for start, end in zip([0, *edges], [*edges, None], strict=True))
        self.session.send(*operations, data=first)
        for piece in others:
            self.session.send(data=piece)
        self.batches += 1
        results, data = self.session.receive(len(steps))
        for (kind, *arguments), result in zip(steps, results, strict=False):
            answer, data = data[: result.data_size], data[result.data_size :]
            try:
                wanted = getattr(self.expected, kind)(*arguments) or b""
            except Refusal as refusal:
                assert result.HasField("error") and result.error.code == refusal.args[0], result
                assert result is results[-1]
            else:
                assert not result.HasField("error"), result.error
                assert answer == wanted or kind in ("benchmark", "profile")


@QUICK_AND_LONG
@pytest.mark.timeout(300)
def test_operations_in_any_order(agent, effort):
    module = compiled(BASICS, agent.info())
    options = settings(
        max_examples=20 * effort,
        stateful_step_count=25,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(lambda: Machine(agent, module), settings=options)
    assert "Traceback" not in agent.log
