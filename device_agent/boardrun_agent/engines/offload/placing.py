"""Where a dispatch's bindings lie on the core, and which of their bytes must travel.

IREE does not record which bindings a kernel writes, nor say when the HAL has changed one. So:

- The module itself is on the core, and is never written.
- Parameters, and whatever is seen twice with no change, are kept there. They may still change: a copy here
  shows a change on this side, and the monitor's fingerprint one on the core.
- Everything else travels both ways.
"""

import ctypes
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from boardrun_agent.engines.offload.monitor import ALIGNMENT, Fetch, Fetched, Monitor

_WORTH_KEEPING_BYTES = 4096
_MOST_REMEMBERED = 1 << 14


@dataclass
class Span:
    """Memory of this process, and where its copy on the core is."""

    start: int
    end: int
    on_core: int = 0
    owner: object = None  # keeps it mapped

    def view(self) -> memoryview:
        return memoryview((ctypes.c_char * (self.end - self.start)).from_address(self.start)).cast("B")

    def holds(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end

    def translate(self, address: int) -> int:
        return self.on_core + address - self.start


@dataclass
class _Kept:
    span: Span
    content: bytearray  # what the core has
    fingerprints: dict[tuple[int, int], int] = field(default_factory=dict)  # of parts of that

    def update(self, part: Span) -> bool:
        """Notes that the core gets, or gave, the part's present bytes. Says whether they are new."""
        offset = part.start - self.span.start
        if self.content.startswith(part.view(), offset):
            return False
        self.content[offset : offset + part.end - part.start] = part.view()
        self.fingerprints.clear()
        return True


@dataclass
class Placement:
    """The bindings of one dispatch. The core's memory is free from `end` on."""

    spans: list[Span]
    moving: list[tuple[Span, _Kept | None]]
    end: int

    def translate(self, address: int) -> int:
        """An empty binding may point anywhere."""
        return next((span.translate(address) for span in self.spans if span.start <= address < span.end), self.end)


class Placer:
    def __init__(self, monitor: Monitor, module: Span) -> None:
        self._monitor, self._module = monitor, module
        self._parameters: list[_Kept] = []
        self._kept: dict[tuple[int, int], _Kept] = {}
        self._kept_from = 0  # in the core's memory
        self._unchanged: dict[tuple[int, int], int] = {}  # the CRC of each span that a kernel left as it was

    def add_parameters(self, span: Span) -> None:
        self._parameters.append(_Kept(span, bytearray(span.view())))

    def place(self, bindings: Iterable[tuple[int, int]], extra_bytes: int) -> Placement:
        """Takes each binding's start and length. Raises ModelError unless `extra_bytes` fit after them."""
        spans = _merged(bindings)
        placement = self._lay_out(spans, may_keep=True)
        if self._kept and placement.end + extra_bytes > self._monitor.top + self._monitor.free_bytes:
            self._kept, self._unchanged, self._monitor.top = {}, {}, self._kept_from
            placement = self._lay_out(spans, may_keep=False)
        self._monitor.check_room(placement.end + extra_bytes - self._monitor.top)
        return placement

    def send(self, placement: Placement) -> list[Fetch]:
        """Returns what to fetch after the kernel has run."""
        fetches = []
        for span, kept in placement.moving:
            if not kept or kept.update(span):
                self._monitor.write(span.on_core, span.view())
            fingerprint = kept.fingerprints.get((span.start, span.end)) if kept else None
            fetches.append(Fetch(span.on_core, span.end - span.start, bool(kept), fingerprint))
        return fetches

    def receive(self, placement: Placement, fetched: Sequence[Fetched]) -> None:
        for (span, kept), (fingerprint, data) in zip(placement.moving, fetched, strict=True):
            key = span.start, span.end
            # A binding that a kernel only reads may be read-only here.
            if data is not None and not data.startswith(span.view()):
                span.view()[:] = data
                if kept:
                    kept.update(span)
            elif not kept and span.end - span.start >= _WORTH_KEEPING_BYTES:
                if len(self._unchanged) >= _MOST_REMEMBERED:
                    self._unchanged.clear()
                self._unchanged[key] = zlib.crc32(span.view())
            if kept:
                kept.fingerprints[key] = fingerprint

    def _lay_out(self, spans: list[Span], *, may_keep: bool) -> Placement:
        moving = [(span, self._find_kept(span, may_keep)) for span in spans if not self._module.holds(span)]
        for span in filter(self._module.holds, spans):
            span.on_core = self._module.translate(span.start)
        end = self._monitor.top
        for span, kept in moving:
            if kept:
                span.on_core = kept.span.translate(span.start)
            else:
                span.on_core = end + span.start % ALIGNMENT
                end = aligned(span.translate(span.end))
        return Placement(spans, moving, end)

    def _find_kept(self, span: Span, may_keep: bool) -> _Kept | None:
        monitor, key = self._monitor, (span.start, span.end)
        kept = self._kept.get(key) or next((block for block in self._parameters if block.span.holds(span)), None)
        if kept or not may_keep or key not in self._unchanged or self._unchanged.pop(key) != zlib.crc32(span.view()):
            return kept
        size = span.end - span.start + ALIGNMENT
        if 2 * size > monitor.free_bytes or len(self._kept) >= _MOST_REMEMBERED:
            return None
        self._kept_from = self._kept_from if self._kept else monitor.top
        place = Span(span.start, span.end, monitor.allocate(size) + span.start % ALIGNMENT)
        kept = self._kept[key] = _Kept(place, bytearray(span.view()))
        monitor.write(place.on_core, bytes(kept.content))
        return kept


def _merged(bindings: Iterable[tuple[int, int]]) -> list[Span]:
    """Bindings that overlap here must overlap there."""
    spans: list[Span] = []
    for start, length in sorted(bindings):
        if spans and start < spans[-1].end:
            spans[-1].end = max(spans[-1].end, start + length)
        elif length:
            spans.append(Span(start, start + length))
    return spans


def aligned(address: int) -> int:
    return address + -address % ALIGNMENT
