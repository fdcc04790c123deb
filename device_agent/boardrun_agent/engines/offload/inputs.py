"""How a call's inputs reach the core."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boardrun_agent.engines import TensorValue
from boardrun_agent.engines.offload.buffers import Buffer, Buffers, span_of
from boardrun_agent.engines.offload.dispatcher import Dispatcher
from boardrun_proto import vmfb


class Placement(NamedTuple):
    """How an input that is no mutable tensor got to the core."""

    address: int | None  # None if there was no room for it yet
    spare: Buffer | None  # which has its bytes
    is_from_spare: bool


class Inputs:
    """A module may keep an input or write to it, so it gets a copy of each that is not a mutable tensor.

    One that is the same as in the last call does not travel: the core copies it from a spare, if it has room for such.
    """

    def __init__(self, buffers: Buffers, dispatcher: Dispatcher, *, has_room: bool) -> None:
        self._buffers = buffers
        self._dispatcher = dispatcher
        self._has_room = has_room
        self.mutable: dict[int, Buffer] = {}
        self._spares: dict[int, Buffer] = {}  # by the input's index
        self.placements: list[Placement] = []  # of the latest call

    def share(self, number: int, memory: memoryview | None) -> None:
        if old := self.mutable.pop(number, None):
            self._buffers.release(old)
        if memory:
            self.mutable[number] = self._buffers.add(Buffer(memory, is_here=True))

    def is_mutable_one_held(self) -> bool:
        return any(map(self._buffers.is_lent, self.mutable.values()))

    def lend(self, function: vmfb.Function, inputs: Sequence[TensorValue]) -> list[TensorValue]:
        self.placements = []
        return [
            TensorValue(type_, self._lend(index, data) if code == "r" and data else data)
            for index, (code, (type_, data)) in enumerate(zip(function.argument_codes, inputs, strict=True))
        ]

    def _lend(self, index: int, data: memoryview) -> memoryview:
        buffers = self._buffers
        if mutable := buffers.find(span_of(data)):
            return buffers.lend(mutable).data[: len(data)]
        copy = buffers.allocate(len(data))
        lent = buffers.lend(copy)
        buffers.release(copy)
        if (spare := self._unchanged_spare(index, data)) and buffers.try_placing([spare, copy]):
            self._dispatcher.copy(spare.span, copy.span)
            self.placements.append(Placement(copy.on_core, spare, is_from_spare=True))
        else:
            copy.view[:] = data
            buffers.note_change(copy.span)
            self.placements.append(Placement(copy.on_core, self._spares.get(index), is_from_spare=False))
        return lent.data

    def _unchanged_spare(self, index: int, data: memoryview) -> Buffer | None:
        if not (self._has_room and self._buffers.may_stay):
            return None
        if spare := self._spares.get(index):
            if np.array_equal(spare.view, data):
                return spare
            self._buffers.release(spare)
        spare = self._spares[index] = self._buffers.allocate(len(data))
        spare.view[:] = data
        spare.is_here = True
        spare.is_spare = True
        return None
