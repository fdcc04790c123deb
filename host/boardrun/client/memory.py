"""Memory on the device. It survives the crash of any model."""

import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from boardrun.client.handles import Handle, Handles
from boardrun.tensors import arrays
from boardrun.tensors.arrays import Array
from boardrun_proto import messages as pb
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError


class _Allocation:
    """Owns device memory until `free`, the end of a `with` block, collection or the end of the session."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def free(self) -> None:
        """Frees the memory. Freeing it again does nothing."""
        self._handle.release()

    def _number(self, user: Handles | None = None) -> int:
        if not self._handle.is_live:
            raise InputError(f"{self!r} was freed")
        if user not in (None, self._handle.owner):
            raise InputError(f"{self!r} belongs to another connection")
        return self._handle.number

    def _read(self, offset: int, size: int) -> Array:
        read = pb.ReadMem(memory=self._number(), offset=offset, size=size)
        return self._handle.owner.stream.submit([pb.Operation(read_mem=read)]).wait().data[0]


class DeviceTensor(_Allocation):
    """A tensor that stays on the device, to be used as an input. It never changes."""

    def __init__(self, handle: Handle, type_: TensorType) -> None:
        super().__init__(handle)
        self._type = type_

    @property
    def shape(self) -> tuple[int, ...]:
        return self._type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return arrays.numpy_dtype(self._type.dtype)

    def numpy(self) -> Array:
        """Fetches a copy."""
        return arrays.from_bytes(self._read(0, self._type.byte_size), self._type)

    def __repr__(self) -> str:
        return f"DeviceTensor({self._type})"


class DeviceMemory(_Allocation):
    """Untyped bytes on the device, zero at first, from `ExecutionSession.alloc_mem`."""

    def __init__(self, handle: Handle, size: int) -> None:
        super().__init__(handle)
        self.size = size

    def write(self, data: Any, offset: int = 0) -> None:
        """Writes bytes, or an array's raw bytes."""
        raw = (
            bytes(data) if isinstance(data, bytes | bytearray | memoryview) else arrays.to_bytes(arrays.as_array(data))
        )
        self._check_span(offset, len(raw))
        write = pb.WriteMem(memory=self._number(), offset=offset, size=len(raw))
        self._handle.owner.stream.submit([pb.Operation(write_mem=write)], [raw]).wait()

    def read(self, size: int | None = None, offset: int = 0) -> bytes:
        """Reads `size` bytes, or all that follow `offset`."""
        size = self.size - offset if size is None else size
        self._check_span(offset, size)
        return self._read(offset, size).tobytes()

    def _as_tensor(self, shape: Sequence[int], dtype: Any) -> DeviceTensor:
        """The start of this memory as a tensor, which shares its life."""
        try:
            name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
            type_ = TensorType(name, tuple(map(operator.index, shape)))
        except TypeError as error:
            raise InputError(f"expected a shape of integers and a dtype, got {shape!r} and {dtype!r}") from error
        if type_.byte_size > self.size:
            raise InputError(f"{type_} needs {type_.byte_size} bytes, but the memory has {self.size}")
        return DeviceTensor(self._handle, type_)

    def _check_span(self, offset: int, size: int) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise InputError(f"expected a range within {self.size} bytes, got {size} bytes at offset {offset}")

    def __repr__(self) -> str:
        return f"DeviceMemory({self.size} bytes)"
