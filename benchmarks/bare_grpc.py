"""gRPC's own share of a call: one open stream, on which a server answers with half of what it was sent."""

import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc


@contextmanager
def bare_grpc():
    """Yields a function that sends two arrays and returns bytes the size of one. Nothing is computed."""
    with (
        subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        grpc.insecure_channel(f"127.0.0.1:{int(server.stdout.readline())}") as channel,
    ):
        requests = queue.SimpleQueue()
        responses = channel.stream_stream("/bare/Halve")(iter(requests.get, None))
        yield lambda a, b: (requests.put(b"".join((a, b))), next(responses))
        requests.put(None)


if __name__ == "__main__":
    halve = grpc.stream_stream_rpc_method_handler(lambda messages, _: (each[: len(each) // 2] for each in messages))
    serving = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("bare", {"Halve": halve})])
    print(serving.add_insecure_port("127.0.0.1:0"), flush=True)
    serving.start()
    sys.stdin.read()
    serving.stop(None)
