"""The numbers that name a session's models and memory, and the freeing of those that were dropped."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from boardrun.client.stream import Stream
from boardrun.tensors.arrays import check_size
from boardrun_proto import messages as pb
from boardrun_proto.errors import ConnectError


class Handles:
    """Shared by a Device and all its models and tensors, so the connection lasts while any is in use."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.issued: weakref.WeakSet[Handle] = weakref.WeakSet()
        # Is given the model, the function, and each Result or Benchmark.
        self.observer: Callable[[Any, str, Sequence[str], Any], None] | None = None
        self._numbers = itertools.count(1)
        self._max_tensor_bytes = stream.info.limits.max_tensor_bytes

    def new_memory(self) -> "Handle":
        number = next(self._numbers)
        return Handle(self, number, pb.Operation(free_mem=pb.FreeMem(memory=number)))

    def new_model(self) -> "Handle":
        number = next(self._numbers)
        return Handle(self, number, pb.Operation(unload_model=pb.UnloadModel(model=number)))

    def check_size(self, what: str, size: int) -> None:
        """Refuses, before any data is sent, what the announced limit rules out."""
        check_size(what, size, self._max_tensor_bytes)


class Handle:
    """Owns one model or allocation, until it is released or collected."""

    def __init__(self, owner: Handles, number: int, release: pb.Operation) -> None:
        self.owner, self.number, self._release = owner, number, release
        self._finalizer = weakref.finalize(self, owner.stream.garbage.append, release)
        owner.issued.add(self)

    @property
    def is_live(self) -> bool:
        return self._finalizer.alive

    def release(self) -> None:
        if self._finalizer.detach():
            with suppress(ConnectError):  # the end of the session has freed it
                self.owner.stream.submit([self._release]).wait()
