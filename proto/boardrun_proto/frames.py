"""The framing of a session: messages whose last field is bulk data, without protobuf's copies of it.

What `encode` writes is an ordinary Request or Response, and `decode` reads any valid one.
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from boardrun_proto.messages import Request, Response

SERVICE = "boardrun.v1.Agent"
FRAME_BYTES = 1 << 20  # the fastest size for large tensors, and well under gRPC's limit of 4 MiB
# Of a Request, besides its data. Parsed, two bytes can become an object of hundreds.
MAX_OPERATIONS_BYTES = 256 << 10
# Each end pings the other, and gives up on it after 10 + 30 s of silence. Pings are answered below
# Python, so a long call does not count as silence.
KEEPALIVE_OPTIONS = (
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
)

_LIST_TAG, _DATA_TAG = 1 << 3 | 2, 2 << 3 | 2  # fields 1 and 2, length-delimited
_MAX_VARINT_BYTES = 5  # enough for the length of any message

Frame = TypeVar("Frame", Request, Response)


def encode(header: bytes, payloads: Iterable[bytes | memoryview] = ()) -> Iterator[bytes]:
    """Yields frames: the serialized message `header` with the start of the data, then the rest of the data."""
    prefix = header
    pieces: list[memoryview] = []
    room = FRAME_BYTES
    for payload in payloads:
        rest = memoryview(payload)
        while len(rest) > room:
            yield b"".join((prefix, _data_header(FRAME_BYTES), *pieces, rest[:room]))
            prefix, pieces, rest, room = b"", [], rest[room:], FRAME_BYTES
        pieces.append(rest)
        room -= len(rest)
    yield b"".join((prefix, _data_header(FRAME_BYTES - room), *pieces))


def decode(kind: type[Frame], frame: bytes) -> tuple[Frame, memoryview]:
    """Returns the message and its data. Use the returned view: the message's `data` may be empty."""
    at = 0
    while at < len(frame) and frame[at] in (_LIST_TAG, _DATA_TAG):
        start, end = _field_span(frame, at + 1)
        if frame[at] == _DATA_TAG and end == len(frame):
            return kind.FromString(frame[:at]), memoryview(frame)[start:]
        at = end
    message = kind.FromString(frame)
    return message, memoryview(message.data)


def has_too_many_operations(frame: bytes) -> bool:
    """Whether over MAX_OPERATIONS_BYTES of a Request are something other than data. It parses none of them."""
    at = data_bytes = 0
    while len(frame) - data_bytes > MAX_OPERATIONS_BYTES:
        if at >= len(frame) or at - data_bytes > MAX_OPERATIONS_BYTES or frame[at] not in (_LIST_TAG, _DATA_TAG):
            return True
        start, end = _field_span(frame, at + 1)
        if frame[at] == _DATA_TAG:
            data_bytes += end - start
        at = end
    return False


def _data_header(length: int) -> bytes:
    header = bytearray([_DATA_TAG])
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return bytes(header)


def _field_span(frame: bytes, at: int) -> tuple[int, int]:
    """Where the field whose length stands at `at` starts and ends; past the frame if it is malformed."""
    length = 0
    for count, byte in enumerate(frame[at : at + _MAX_VARINT_BYTES]):
        length |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return at + count + 1, at + count + 1 + length
    return at, len(frame) + 1
