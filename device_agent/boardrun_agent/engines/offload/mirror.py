"""Stand-ins for a module's executables, which make this machine's IREE hand each dispatch to Python."""

import ctypes
import mmap
import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from boardrun_agent.engines.offload import iree_abi
from boardrun_agent.engines.offload.dispatcher import Dispatcher
from boardrun_agent.engines.offload.executable import Executable
from boardrun_agent.engines.offload.trampoline import trampoline
from boardrun_proto import vmfb
from boardrun_proto.architectures import ARCHITECTURES
from boardrun_proto.errors import UnfitModuleError

_LENGTH_BYTES = 4  # before the bytes of a FlatBuffers vector


class Mirror:
    """Owns the memory and the callbacks that IREE is given pointers to. Keep it as long as the module."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._pinned: list[object] = []

    def patch(
        self,
        image: mmap.mmap,
        module: vmfb.Module,
        segments: Sequence[tuple[int, int]],
        load: Callable[[bytes], Executable],
    ) -> None:
        """Edits a private copy of a module in place, so that no offset in it moves."""
        if not module.targets:
            return
        their_format = module.targets[0].format.encode()
        our_format = f"{iree_abi.FORMAT_PREFIX}{ARCHITECTURES[platform.machine()].iree_name}".encode()
        # With a second target, IREE might run the kernels here, and count none.
        if len(module.targets) > 1 or not their_format.startswith(iree_abi.FORMAT_PREFIX.encode()):
            formats = ", ".join(target.format for target in module.targets)
            raise UnfitModuleError(f"the offload engine needs a module with one embedded ELF target, got {formats}")
        for start, size in segments:
            if size == len(their_format) and image[start : start + size] == their_format:
                image[start - _LENGTH_BYTES : start] = len(our_format).to_bytes(_LENGTH_BYTES, "little")
                image[start : start + len(our_format)] = our_format
            elif (
                image[start : start + 4] == b"\x7fELF" and iree_abi.QUERY_SYMBOL.encode() in image[start : start + size]
            ):
                stand_in = trampoline(iree_abi.QUERY_SYMBOL, self._query(load(image[start : start + size])))
                image[start : start + len(stand_in)] = stand_in

    def _query(self, executable: Executable) -> int:
        """The address of a query function for a library like the core's, whose kernels are callbacks."""
        host, count = iree_abi.HOST, len(executable.exports)
        kernels = [
            self._function(iree_abi.Kernel(partial(self._dispatcher.on_workgroup, export, executable.constant_count)))
            for export in executable.exports
        ]
        library = host.library(
            header=self._pin(host.header(version=iree_abi.VERSION, name=self._text(executable.name))),
            export_count=count,
            export_functions=self._pin((host.pointer * count)(*kernels)),
            export_attributes=self._pin(ctypes.create_string_buffer(executable.attributes)),
            export_names=self._pin((host.pointer * count)(*(self._text(export.name) for export in executable.exports))),
            constant_count=executable.constant_count,
        )
        address = self._pin(library)

        def query(wanted: int, _: int) -> int:
            if wanted == iree_abi.VERSION:
                return address
            self._dispatcher.failure = UnfitModuleError(
                f"this IREE runtime uses version {wanted} of the executable ABI, "
                f"but the offload engine knows version {iree_abi.VERSION}"
            )
            return 0

        return self._function(iree_abi.Query(query))

    def _pin(self, value: Any) -> int:
        self._pinned.append(value)
        return ctypes.addressof(value)

    def _text(self, text: str) -> int:
        return self._pin(ctypes.create_string_buffer(text.encode()))

    def _function(self, callback: Any) -> int:
        self._pinned.append(callback)
        return ctypes.cast(callback, ctypes.c_void_p).value or 0
