"""A device that this program holds."""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from boardrun.client import model_file
from boardrun.client.device_info import DeviceInfo
from boardrun.client.handles import Handles
from boardrun.client.loading import load_model
from boardrun.client.memory import DeviceMemory, DeviceTensor
from boardrun.client.model import Model
from boardrun.client.model_file import PathLike
from boardrun.client.parameters import check_parameters
from boardrun.client.stream import Stream
from boardrun.tensors import arrays
from boardrun_proto import messages as pb
from boardrun_proto.errors import InputError


class Device:
    """A device from `connect`, held exclusively until it is closed. Threads may share it."""

    def __init__(self, stream: Stream, info: DeviceInfo, owned: ExitStack) -> None:
        self.info = info
        self._handles = Handles(stream)
        # Also closes at exit, or once neither the device nor any of its models or tensors is in use.
        self._close = weakref.finalize(self._handles, owned.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees every model and tensor, and gives the device back. Closing it again does nothing."""
        self._close()

    def load(
        self,
        path_or_bytes: PathLike | bytes,
        *,
        signature: PathLike | None = None,
        parameters: Mapping[str, PathLike] | None = None,
        threads: int = 1,
        compile_flags: Sequence[str] | None = None,
        check_target: bool = True,
    ) -> Model:
        """Loads a .vmfb or its bytes, or compiles a .mlir, .onnx or .tflite file for this device and loads that.

        `signature` is a signature file, and `parameters` maps each scope to its file. `compile_flags` add
        to the device's own. `check_target=False` loads a module that names CPU features the device lacks.
        """
        most = self.info.limits["max_threads"]
        if not isinstance(threads, int) or not 1 <= threads <= most:
            raise InputError(f"threads: expected a whole number from 1 to {most}, got {threads!r}")
        if not isinstance(parameters, Mapping | None):
            raise InputError(f"parameters: expected {{scope: path}}, got {parameters!r}")
        file = model_file.prepare(path_or_bytes, self.info, signature=signature, compile_flags=compile_flags or ())
        model_file.check_fits(file, self.info, check_target=check_target)
        paths = {scope: Path(path) for scope, path in (parameters or {}).items()}
        check_parameters(file.module, paths)
        return load_model(self._handles, self.info, file, paths, threads, check_target)

    def put(self, array: Any) -> DeviceTensor:
        """Copies an array to the device, where any number of calls can use it."""
        array = arrays.as_array(array)
        type_ = arrays.type_of(array)
        self._handles.check_size(str(type_), type_.byte_size)
        handle = self._handles.new_memory()
        allocate = pb.AllocMem(memory=handle.number, size=type_.byte_size)
        write = pb.WriteMem(memory=handle.number, size=type_.byte_size)
        operations = [pb.Operation(alloc_mem=allocate), pb.Operation(write_mem=write)]
        self._handles.stream.submit(operations, [arrays.to_bytes(array)]).wait()
        return DeviceTensor(handle, type_)

    def _allocate(self, size: int, align: int) -> DeviceMemory:
        if not (isinstance(size, int | np.integer) and isinstance(align, int) and size >= 0 and 0 < align < 2**32):
            raise InputError(f"expected a size from 0 and an alignment from 1, got {size!r} and {align!r}")
        self._handles.check_size("the allocation", size)
        handle = self._handles.new_memory()
        self._handles.stream.submit(
            [pb.Operation(alloc_mem=pb.AllocMem(memory=handle.number, size=size, align=align))]
        ).wait()
        return DeviceMemory(handle, int(size))
