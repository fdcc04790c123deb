"""A session with none of the host's checks."""

import hashlib
import queue
from collections import deque
from contextlib import contextmanager

import grpc

from boardrun_proto import messages as pb


class RawSession:
    def __init__(self, channel, token):
        self._channel = channel
        self._metadata = [("authorization", f"Bearer {token}")]
        self._unread = deque()
        self.requests = queue.SimpleQueue()
        self.messages = 0  # that have come
        self.number = 0
        call = channel.stream_stream("/boardrun.v1.Agent/Session", response_deserializer=pb.Response.FromString)
        self.responses = call(iter(self.requests.get, None), metadata=self._metadata, timeout=300)

    def send(self, *operations, data=b""):
        self.requests.put(pb.Request(operations=operations, data=data).SerializeToString())

    def send_pack(self, requests):
        self.requests.put(pb.Request(pack=[each.SerializeToString() for each in requests]).SerializeToString())

    def cancel(self, batches):
        request = pb.CancelRequest(session=self.number, batches=batches)
        self._channel.unary_unary("/boardrun.v1.Agent/Cancel")(request.SerializeToString(), metadata=self._metadata)

    def _next_response(self):
        if not self._unread:
            response = next(self.responses)
            self.messages += 1
            self._unread.extend(map(pb.Response.FromString, response.pack) if response.pack else [response])
        return self._unread.popleft()

    def receive(self, count):
        """Returns the results of one batch of `count` operations, and their data."""
        results, data = [], b""
        while not (results and results[-1].HasField("error")) and (
            len(results) < count or len(data) < sum(result.data_size for result in results)
        ):
            response = self._next_response()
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
                session.number = session.batch(pb.Operation(open={}))[0][0].opened.session
                assert session.number
            yield session
        finally:
            session.requests.put(None)
