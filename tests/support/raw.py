"""A session with none of the host's checks."""

import hashlib
import queue
from contextlib import contextmanager

import grpc

from boardrun_proto import messages as pb


class RawSession:
    def __init__(self, channel, token):
        self.requests = queue.SimpleQueue()
        call = channel.stream_stream("/boardrun.v1.Agent/Session", response_deserializer=pb.Response.FromString)
        self.responses = call(
            iter(self.requests.get, None), metadata=[("authorization", f"Bearer {token}")], timeout=300
        )

    def send(self, *operations, data=b""):
        self.requests.put(pb.Request(operations=operations, data=data).SerializeToString())

    def receive(self, count):
        """Returns the results of one batch of `count` operations, and their data."""
        results, data = [], b""
        while not (results and results[-1].HasField("error")) and (
            len(results) < count or len(data) < sum(result.data_size for result in results)
        ):
            response = next(self.responses)
            results += response.results
            data += response.data
        return results, data

    def batch(self, *operations, data=b""):
        self.send(*operations, data=data)
        return self.receive(len(operations))

    def load(self, module, number=1):
        file = pb.File(sha256=hashlib.sha256(module).hexdigest(), size=len(module))
        put, load = pb.Operation(put_file={"file": file}), pb.Operation(load_model={"model": number, "module": file})
        return self.batch(put, load, data=module)[0][-1]


@contextmanager
def raw_session(agent, opened=True):
    with grpc.insecure_channel(agent.target) as channel:
        session = RawSession(channel, agent.token)
        try:
            if opened:
                assert session.batch(pb.Operation(open={}))[0][0].HasField("opened")
            yield session
        finally:
            session.requests.put(None)
