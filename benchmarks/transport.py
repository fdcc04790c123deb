"""What a call costs: its time beyond gRPC's own, memory on the device, round trips and bytes."""

import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
from bare_grpc import bare_grpc
from harness import delayed, median_ms, multiplier, operands, print_table
from raw_tcp import raw_client, raw_server

import boardrun
from support.agents import running_agent
from support.modules import BASICS
from support.relay import Relay

DELAY = 0.020
HEAD = """func.func @head(%all: tensor<?xf32>) -> tensor<4xf32> {
  %head = tensor.extract_slice %all[0] [4] [1] : tensor<?xf32> to tensor<4xf32>
  %squares = arith.mulf %head, %head : tensor<4xf32>
  return %squares : tensor<4xf32>
}"""


def over_grpc(agent):
    with agent.connect() as device, bare_grpc() as bare:
        multiply = multiplier(device.load(BASICS))
        for size, calls in (("4 KiB", 300), ("602 KB", 60)):
            ms = median_ms({"ours": multiply, "bare": bare}, *operands(size), calls, unchecked=["bare"])
            yield f"{size}, loopback (ms)", ms["ours"], "a bare gRPC stream", ms["bare"], ms["ours"] / ms["bare"]


def mutable_tensor(agent, folder):
    source = folder / "head.mlir"
    source.write_text(HEAD)
    with agent.connect() as device:
        head, large = device.load(source), device.put(np.zeros(32 << 20, np.float32), mutable=True)
        contenders = {"head": lambda *_: head.run(large), "small": multiplier(device.load(BASICS))}
        ms = median_ms(contenders, *operands("4 KiB"), 300, unchecked=["head"])
    case = "Reading 4 elements of a 128 MiB mutable tensor (ms)"
    yield case, ms["head"], "a 4 KiB call", ms["small"], ms["head"] / ms["small"]


def memory(agent):
    """The peak of the summed PSS of the agent and its children, sampled while calls run."""
    a, b = operands("64 MiB")
    with agent.connect() as device:
        multiply = multiplier(device.load(BASICS))
        multiply(a[:4], b[:4])
        family = [process := psutil.Process(agent.process.pid), *process.children(recursive=True)]

        def pss():
            return sum(member.memory_full_info().pss for member in family)

        peak = idle = pss()
        calls = threading.Thread(target=lambda: [multiply(a, b).size for _ in range(10)])
        calls.start()
        while calls.is_alive():
            peak = max(peak, pss())
    growth, payload = (peak - idle) / 2**20, 3 * a.nbytes / 2**20
    yield "64 MiB, growth of device memory (MiB)", growth, "payload", payload, growth / payload


def round_trips(agent, raw_port):
    a, b = operands("4 KiB")
    with delayed(agent.port, DELAY) as port, delayed(raw_port, DELAY) as far, raw_client(far, a.size) as raw:
        address = f"grpc://127.0.0.1:{port}"
        with boardrun.connect(address, token=agent.token) as device:
            model = device.load(BASICS)
            ms = median_ms({"ours": multiplier(model)}, a, b, 10)
            start = time.perf_counter()
            count = sum(1 for _ in model.run_many([(a, b)] * 1000, function="mul"))
            rate, loop_rate = count / (time.perf_counter() - start), 1e3 / ms["ours"]
        yield "4 KiB, 20 ms delay, `run_many` (calls/s)", rate, "a loop of `run`", loop_rate, rate / loop_rate

        with boardrun.ExecutionSession(address, token=agent.token) as session, warnings.catch_warnings(action="ignore"):
            session.load_model(BASICS, function="mul")

            def multiply(a, b):
                session.set_input(0, a)
                session.set_input(1, b)
                session.run()
                return session.get_output(0)

            ms = median_ms({"ours": multiply, "raw": raw}, a, b, 10)
        case = "4 KiB, 20 ms delay, `set_input` twice, `run`, `get_output` (ms)"
        yield case, ms["ours"], "raw TCP", ms["raw"], ms["ours"] / ms["raw"]


def loading(agent):
    def bytes_sent():
        with (
            Relay(agent.port) as relay,
            boardrun.connect(f"grpc://127.0.0.1:{relay.port}", token=agent.token) as device,
        ):
            before = relay.sent
            device.load(BASICS)
            return relay.sent - before

    first, again = bytes_sent(), bytes_sent()
    yield "Loading a stored module (bytes sent)", again, "its first load", first, again / first


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, running_agent(Path(folder)) as agent, raw_server() as raw_port:
        rows = [*loading(agent), *memory(agent), *over_grpc(agent)]
        rows += [*mutable_tensor(agent, Path(folder)), *round_trips(agent, raw_port)]
    print_table(["Case", "boardrun", "Compared with", "Its result", "Ratio"], rows)
