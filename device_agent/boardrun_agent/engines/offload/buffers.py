"""Every buffer that a module uses, and whether its newest bytes are here or on the core.

IREE only ever sees the memory of this process. It does not record which bindings a kernel writes, so each may be.
"""

import bisect
import ctypes
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from boardrun_agent.engines.offload.heap import Heap
from boardrun_agent.engines.offload.monitor_client import ALIGNMENT, aligned
from boardrun_agent.engines.offload.work_queue import WorkQueue
from boardrun_proto.errors import ModelError
from boardrun_proto.host_held import HostHeld
from boardrun_proto.text import format_bytes

Span = tuple[int, int]  # the start and the size of some memory of this process, so `sum(span)` is its end


def span_of(view: memoryview) -> Span:
    return np.frombuffer(view, np.uint8).ctypes.data, len(view)


def _view(span: Span) -> memoryview:
    return memoryview((ctypes.c_char * span[1]).from_address(span[0])).cast("B")


@dataclass(eq=False)
class Buffer:
    """A copy on the core is always the newest. With none, and nothing here, its bytes are not defined yet."""

    view: memoryview
    on_core: int | None = None
    is_here: bool = False  # `view` has the newest bytes
    is_fixed: bool = False  # it lies outside the heap, for good
    is_constant: bool = False  # unless it is fixed, each piece goes to the core with the first launch that needs it
    is_spare: bool = False  # only boardrun needs it, so it is no part of the peak
    users: int = 1

    def __post_init__(self) -> None:
        self.start, self.size = self.span = span_of(self.view)

    def translate(self, address: int) -> int:
        assert self.on_core is not None
        return self.on_core + address - self.start


class Buffers:
    """`may_stay` is false for a module that can read or write a buffer without a word to this class."""

    def __init__(self, heap: Heap, queue: WorkQueue, fixed: Iterable[Buffer], *, may_stay: bool) -> None:
        self._heap = heap
        self._queue = queue
        self.may_stay = may_stay
        self._buffers = sorted(fixed, key=lambda each: each.start)
        self._released: list[Buffer] = []
        self._pieces: dict[Span, Buffer] = {}  # of the constants that are not fixed; the latest in use is last
        self._placed_bytes = self._peak_bytes = 0
        self.host_held = HostHeld()  # since the caller last cleared it
        self.fetches = 0  # the times that bytes were wanted here, whether or not they had to travel

    def add(self, buffer: Buffer) -> Buffer:
        """The caller is its first user."""
        bisect.insort(self._buffers, buffer, key=lambda each: each.start)
        return buffer

    def allocate(self, size: int) -> Buffer:
        self._free_released()
        try:
            memory = np.empty(size + ALIGNMENT, np.uint8)  # which takes no room until it is written
        except (MemoryError, ValueError):
            raise ModelError(
                f"the module asked for a tensor of {format_bytes(size % 2**64)}, which is too large"
            ) from None
        start = -memory.ctypes.data % ALIGNMENT
        return self.add(Buffer(memory.data[start : start + (size or 1)]))  # an empty view has no address

    def lend(self, buffer: Buffer) -> np.ndarray:
        """An array that is a user of the buffer, for as long as anything holds it."""
        array = np.frombuffer(buffer.view, np.uint8)
        buffer.users += 1
        weakref.finalize(array, self.release, buffer).atexit = False
        return array

    def release(self, buffer: Buffer) -> None:
        self._released.append(buffer)  # for later, since the garbage collector may call this at any time

    def is_lent(self, buffer: Buffer) -> bool:
        self._free_released()
        return buffer.users > 1

    def take_peak_bytes(self) -> int:
        """The most that were on the core since the last time."""
        self._free_released()
        peak = self._peak_bytes
        self._peak_bytes = self._placed_bytes
        return peak

    def find(self, span: Span) -> Buffer | None:
        index = bisect.bisect(self._buffers, span[0], key=lambda each: each.start) - 1
        buffer = self._buffers[index] if index >= 0 else None
        return buffer if buffer and sum(span) <= buffer.start + buffer.size else None

    def fetch(self, spans: Iterable[Span], *, finish: bool = False) -> None:
        """Brings their newest bytes here. `finish` runs the queue even if nothing must travel."""
        self.fetches += 1
        stale = [(span, found) for span in spans if span[1] and (found := self.find(span)) and not found.is_here]
        stale = [(span, buffer) for span, buffer in dict.fromkeys(stale) if buffer.on_core is not None]
        if stale or finish:
            self._queue.finish([(buffer.translate(span[0]), _view(span)) for span, buffer in stale])
        for span, buffer in stale:
            buffer.is_here |= span == buffer.span

    def note_change(self, span: Span) -> None:
        """These bytes have been written here."""
        if not span[1] or not (buffer := self.find(span)):
            return
        if not buffer.is_here and self.may_stay:
            self.try_placing([buffer])  # or its undefined bytes would travel later
        if buffer.on_core is None:
            buffer.is_here = True
        else:
            self._queue.write(buffer.translate(span[0]), _view(span))

    def evict(self, buffers: Iterable[Buffer]) -> None:
        placed = [buffer for buffer in buffers if buffer.on_core is not None and not buffer.is_fixed]
        self.fetch(buffer.span for buffer in placed)
        for buffer in placed:
            self._take_off(buffer)

    def try_placing(self, buffers: Iterable[Buffer]) -> bool:
        """Puts them on the core, as far as there is room without evicting."""
        self._free_released()
        for buffer in buffers:
            if buffer.on_core is None:
                buffer.on_core = self._heap.take(buffer.size)
                if buffer.on_core is None:
                    return False
                self._placed_bytes += 0 if buffer.is_spare else buffer.size
                self._peak_bytes = max(self._peak_bytes, self._placed_bytes)
                if buffer.is_here:
                    self._queue.write(buffer.on_core, buffer.view)
        return True

    def split(self, span: Span) -> list[Span]:
        """Into parts of which any two fit on the core."""
        most = aligned(self._heap.size // 3 + 1)
        return [(start, min(most, sum(span) - start)) for start in range(span[0], sum(span), most)]

    @contextmanager
    def bound(
        self, spans: Sequence[Span], scratch_bytes: int = 0, *, only_read: int = 0, user: str = "the model"
    ) -> Iterator[list[int]]:
        """For one step: yields the address on the core of each span, and then of some scratch memory.

        The step does not write the first `only_read` spans.
        """
        self._free_released()
        found = {span: self._find_home(span) for span in spans if span[1]}
        homes = {span: buffer for span, buffer in found.items() if buffer and (self.may_stay or buffer.is_constant)}
        scratch = self.allocate(scratch_bytes) if scratch_bytes else None
        copies = self._make_room(homes, list(found.keys() - homes.keys()), [scratch] if scratch else [], user)
        try:
            addresses = [homes[span].translate(span[0]) if span[1] else self._heap.start for span in spans]
            yield [*addresses, scratch.translate(scratch.start) if scratch else 0]
            for span in spans[only_read:]:
                if span[1] and not homes[span].is_constant:
                    homes[span].is_here = False
            self._bring_back(copies)
        finally:
            for copy, _ in copies:
                self._take_off(copy)
            if scratch:
                self.release(scratch)

    def _find_home(self, span: Span) -> Buffer | None:
        buffer = self.find(span)
        if not buffer or buffer.is_fixed or not buffer.is_constant:
            return buffer
        lead = span[0] % ALIGNMENT
        piece = self._pieces.pop(span, None) or Buffer(
            _view((span[0] - lead, span[1] + lead)), is_here=True, is_constant=True
        )
        self._pieces[span] = piece
        return piece

    def _make_room(
        self, homes: dict[Span, Buffer], unplaced: list[Span], scratch: list[Buffer], user: str
    ) -> list[tuple[Buffer, Span]]:
        """Places the step's buffers. Spans with none, or too large a one, get a temporary copy in `homes`."""
        if not unplaced and self.try_placing([*homes.values(), *scratch]):
            return []
        movable = {span: buffer for span, buffer in homes.items() if not buffer.is_fixed}
        copies = _temporary_copies(unplaced)
        if _size({*movable.values(), *scratch, *(copy for copy, _ in copies)}) > self._heap.size:
            unplaced += [span for span, buffer in movable.items() if not buffer.is_constant]
            movable = {span: buffer for span, buffer in movable.items() if buffer.is_constant}
            copies = _temporary_copies(unplaced)
            self.host_held = self.host_held._replace(tensors=True)
        needed = [*movable.values(), *scratch, *(copy for copy, _ in copies)]
        try:
            self._heap.check_room(_size(set(needed)), user)
        except ModelError:
            self._released += scratch
            raise
        self.fetch(unplaced)
        for copy, span in copies:
            copy.view[-span[1] :] = _view(span)
            homes |= {each: copy for each in unplaced if span[0] <= each[0] < sum(span)}
        # Constants go first, since they need not travel back. The next call needs the latest of them last.
        idle = [piece for piece in self._pieces.values() if piece.on_core is not None and piece not in needed]
        while not self.try_placing(needed):
            self._note_crowding(needed)
            self.evict([idle.pop()] if idle else [*self._buffers, *self._pieces.values(), *needed])
        return copies

    def _note_crowding(self, needed: Sequence[Buffer]) -> None:
        """Records what there is no room for beside a step's buffers. What leaves only to close gaps does not count."""
        placed = (each for each in self._buffers if each.on_core is not None and not (each.is_fixed or each.is_spare))
        tensors = {*needed, *placed}
        idle_weights = set(self._pieces.values()) - tensors
        if _size(tensors) > self._heap.size:
            self.host_held = self.host_held._replace(tensors=True)
        if idle_weights and _size(tensors | idle_weights) > self._heap.size:
            self.host_held = self.host_held._replace(weights=True)

    def _bring_back(self, copies: Sequence[tuple[Buffer, Span]]) -> None:
        if not copies:
            return
        self._queue.finish([(copy.translate(copy.start), copy.view) for copy, _ in copies])
        for copy, span in copies:
            self._take_off(copy)
            # Memory that a kernel only reads may be read-only here.
            if not np.array_equal(result := copy.view[-span[1] :], _view(span)):
                _view(span)[:] = result
            self.note_change(span)

    def _take_off(self, buffer: Buffer) -> None:
        if buffer.on_core is not None:
            self._heap.give_back(buffer.on_core, buffer.size)
            self._placed_bytes -= 0 if buffer.is_spare else buffer.size
            buffer.on_core = None

    def _free_released(self) -> None:
        while self._released:
            buffer = self._released.pop()
            buffer.users -= 1
            if not buffer.users:
                self._take_off(buffer)
                self._buffers.remove(buffer)


def _size(buffers: Iterable[Buffer]) -> int:
    return sum(aligned(buffer.size) for buffer in buffers)


def _temporary_copies(spans: Iterable[Span]) -> list[tuple[Buffer, Span]]:
    """A copy for each run of spans that overlap, at the same alignment. It translates the addresses of the original."""
    runs: list[Span] = []
    for start, size in sorted(spans):
        if runs and start < sum(runs[-1]):
            runs[-1] = runs[-1][0], max(runs[-1][1], start + size - runs[-1][0])
        else:
            runs.append((start, size))
    copies = []
    for start, size in runs:
        lead = start % ALIGNMENT
        copy = Buffer(np.empty(lead + size, np.uint8).data, is_here=True)
        copy.start = start - lead
        copies.append((copy, (start, size)))
    return copies
