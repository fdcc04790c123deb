"""The agent's side of the framing: batches and their data in, results and their data out."""

import logging
from collections.abc import Callable, Iterator, Sequence

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from boardrun_proto import __version__, frames, wire
from boardrun_proto import messages as pb
from boardrun_proto.errors import Error, InputError, UnimplementedError

log = logging.getLogger(__name__)

# A result, and its data. The data stays valid until an operation other than a read is performed.
Answer = tuple[pb.Result, memoryview | None]

_READS = ("get_output", "read_mem")
_MAX_RESULTS_IN_FRAME = 128  # keeps a frame under a client's 4 MiB limit


class FramingError(Exception):
    """The stream cannot be followed any further."""


class Inbox:
    """The requests of one session."""

    def __init__(self, requests: Iterator[bytes]) -> None:
        self._requests = requests
        self._batch: Sequence[pb.Operation] = ()  # received, and not started yet
        self._data = memoryview(b"")
        self.batch_number = -1
        # Most batches are like the last: its frame's length, all that came before its data, and its operations.
        self._last: tuple[int, bytes, Sequence[pb.Operation]] = (-1, b"", ())

    def next_batch(self, *, skip_data: bool = False) -> Sequence[pb.Operation] | None:
        """Returns None at the end of the stream. `skip_data` drops the rest of a failed batch's data."""
        while not self._batch:
            if not skip_data:
                self.expect_no_data()
            if not self._receive():
                return None
        batch, self._batch = self._batch, ()
        self.batch_number += 1
        return batch

    def read(self, size: int) -> Iterator[memoryview]:
        """Yields the next `size` bytes of this batch's data, in pieces."""
        missing = size
        while missing:
            if self._batch or not (self._data or self._receive()):
                raise InputError(f"expected {size} bytes of data, got {size - missing}")
            if not self._batch:
                piece, self._data = self._data[:missing], self._data[missing:]
                missing -= len(piece)
                yield piece

    def read_into(self, destination: memoryview) -> None:
        size, at = len(destination), 0
        if size <= len(self._data) and not self._batch:
            destination[:], self._data = self._data[:size], self._data[size:]
            return
        for piece in self.read(size):
            destination[at : at + len(piece)] = piece
            at += len(piece)

    def expect_no_data(self) -> None:
        if self._data:
            raise FramingError(f"got {len(self._data)} bytes of data that no operation asked for")

    def _receive(self) -> bool:
        frame = next(self._requests, None)
        if frame is None:
            return False
        length, head, operations = self._last
        if len(frame) == length and frame.startswith(head):
            self._batch, self._data = operations, memoryview(frame)[len(head) :]
            return True
        if frames.has_too_many_operations(frame):
            raise FramingError(f"expected at most {frames.MAX_OPERATIONS_BYTES} bytes of operations in one Request")
        try:
            request, self._data = frames.decode(pb.Request, frame)
        except (DecodeError, UnicodeDecodeError) as error:
            raise FramingError(f"expected a boardrun.v1.Request: {error}") from None
        if len(UnknownFieldSet(request)):
            raise FramingError(f"this agent (boardrun {__version__}) lacks a field of Request. Upgrade the agent")
        self._batch = tuple(request.operations)
        if self._batch and self._data.obj is frame:  # then the data is the frame's end
            self._last = len(frame), frame[: len(frame) - len(self._data)], self._batch
        return True


def check_known(operation: pb.Operation) -> str:
    """Returns the operation's kind. To ignore what a newer client asked for could give a wrong answer."""
    kind: str | None = operation.WhichOneof("kind")
    agent = f"this agent (boardrun {__version__})"
    if kind is None:
        number = next((field.field_number for field in UnknownFieldSet(operation)), 0)  # type: ignore[attr-defined]
        known = ", ".join(wire.OPERATION_NAMES.values())
        raise UnimplementedError(f"{agent} lacks operation number {number}; it knows {known}. Upgrade the agent")
    understood = pb.Operation.FromString(operation.SerializeToString())
    understood.DiscardUnknownFields()
    if understood.ByteSize() != operation.ByteSize():
        raise UnimplementedError(f"{agent} lacks an option of {wire.OPERATION_NAMES[kind]}. Upgrade the agent")
    return kind


def answer_batches(inbox: Inbox, perform: Callable[[str, pb.Operation], Answer]) -> Iterator[bytes]:
    """Performs every batch of the stream, and yields the frames of their answers."""
    failed, previous, kinds = False, None, list[str]()
    while (batch := inbox.next_batch(skip_data=failed)) is not None:
        failed, previous, kinds = False, batch, kinds if batch is previous else []
        response, payloads = pb.Response(), list[memoryview]()
        for index, operation in enumerate(batch):
            if len(response.results) == _MAX_RESULTS_IN_FRAME or (
                payloads and operation.WhichOneof("kind") not in _READS
            ):
                yield from frames.encode(response.SerializeToString(), payloads)
                response, payloads = pb.Response(), []
            try:
                if index == len(kinds):
                    kinds.append(check_known(operation))
                result, data = perform(kinds[index], operation)
            except Error as error:
                log.warning("%s: %r", type(error).__name__, str(error)[:500])
                response.results.add(error=wire.encode_error(error))
                failed = True
                break
            if data:
                result.data_size = len(data)
                payloads.append(data)
            response.results.append(result)
        if not failed:
            inbox.expect_no_data()
        yield from frames.encode(response.SerializeToString(), payloads)
        data, payloads = None, []  # or an idle session would keep freed memory alive
