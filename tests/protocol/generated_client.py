"""A client written from boardrun.proto alone. It squares four numbers, and prints them."""

import hashlib
import os
import queue
import struct
import sys
from pathlib import Path

import boardrun_pb2 as pb
import boardrun_pb2_grpc
import grpc

target, module = sys.argv[1], Path(sys.argv[2]).read_bytes()
agent = boardrun_pb2_grpc.AgentStub(grpc.insecure_channel(target))
metadata = [("authorization", f"Bearer {os.environ['TOKEN']}")]
assert "LoadModel" in agent.Info(pb.InfoRequest(), metadata=metadata).operations

requests = queue.Queue()
responses = agent.Session(iter(requests.get, None), metadata=metadata)


def batch(*operations, data=b""):
    requests.put(pb.Request(operations=[pb.Operation(**operation) for operation in operations], data=data[:5]))
    if data[5:]:
        requests.put(pb.Request(data=data[5:]))
    results, received = [], b""
    while len(results) < len(operations) or len(received) < sum(result.data_size for result in results):
        response = next(responses)
        results += response.results
        received += response.data
        assert not any(result.HasField("error") for result in results), results
    return received


file = pb.File(sha256=hashlib.sha256(module).hexdigest(), size=len(module))
four = pb.Input(tensor=pb.Tensor(dtype="float32", shape=[4]))
batch({"open": pb.Open(client="generated")})
batch({"put_file": pb.PutFile(file=file)}, {"load_model": pb.LoadModel(model=1, module=file)}, data=module)
batch({"set_input": pb.SetInput(model=1, index=0, input=four)}, data=struct.pack("<4f", 1, 2, 3, 4))
batch({"run": pb.Run(model=1)})
print(*struct.unpack("<4f", batch({"get_output": pb.GetOutput(model=1)})))
requests.put(None)
assert list(responses) == []
assert not [name for name in sys.modules if name.split(".")[0] in ("boardrun", "boardrun_proto")]
