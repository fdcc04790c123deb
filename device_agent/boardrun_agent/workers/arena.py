"""The shared memory through which a call's inputs reach a worker, and its outputs come back."""

import mmap
import os
from collections.abc import Sequence
from typing import NamedTuple

from boardrun_agent.util import memory
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError
from boardrun_proto.units import format_bytes

_ALIGNMENT = 64  # IREE's kernels assume it, and crash without it


class Slot(NamedTuple):
    type: TensorType
    offset: int


def lay_out(types: Sequence[TensorType], start: int = 0) -> tuple[list[Slot], int]:
    """Places tensors one after another, from the aligned `start`. Also returns where they end."""
    slots = []
    for type_ in types:
        slots.append(Slot(type_, start))
        start += -(-type_.byte_size // _ALIGNMENT) * _ALIGNMENT
    return slots, start


class Arena:
    """Owns a memfd, which either side may grow and neither shrinks. A view keeps its mapping alive."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._mapped = memoryview(b"")
        self._used = 0

    @classmethod
    def create(cls) -> "Arena":
        return cls(memory.new_file("boardrun-arena"))

    def begin_call(self, size: int) -> None:
        self._used = 0
        self.reserve(size)

    def is_oversized(self, threshold: int) -> bool:
        """Whether it is larger than `threshold`, and the last call used under a quarter of it."""
        return len(self._mapped) > max(threshold, 4 * self._used)

    def reserve(self, size: int) -> None:
        self._used = max(self._used, size)
        if size < len(self._mapped):
            return
        present = os.fstat(self.descriptor).st_size
        try:
            if size >= present:
                memory.check_room(size - present)
                # Real pages now, or a shortage would come later as SIGBUS. The spare page keeps empty
                # tensors, and vector loads past the last one, inside the mapping.
                os.posix_fallocate(self.descriptor, 0, size + mmap.PAGESIZE)
            self._mapped = memoryview(mmap.mmap(self.descriptor, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE))
        except OSError as error:
            raise InputError(f"the device cannot hold {format_bytes(size)} of tensors: {error.strerror}") from None

    def view(self, slot: Slot) -> memoryview:
        end = slot.offset + slot.type.byte_size
        self.reserve(end)
        return self._mapped[slot.offset : end]

    def close(self) -> None:
        self._mapped = memoryview(b"")
        os.close(self.descriptor)
