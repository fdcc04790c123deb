"""A device that this program holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from boardrun.client import memory
from boardrun.client.compiling import ModelLike
from boardrun.client.inputs import seconds
from boardrun.client.load_options import LoadOptions
from boardrun.client.memory import DeviceTensor
from boardrun.client.model import Model, load_model
from boardrun.compiler.options import CompileOptions, Kernels, PathLike
from boardrun.links.endpoint import Caller
from boardrun.transport.connecting import open_session
from boardrun.transport.session import Session
from boardrun.util.closable import Closable


class Device(Closable):
    """A device from `connect`, held exclusively until it is closed. Threads may share it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.info = session.info

    def close(self) -> None:
        """Frees every model and tensor, and gives the device back. Closing it again does nothing."""
        self._session.close()

    def load(
        self,
        path_or_bytes: ModelLike,
        *,
        parameters: Mapping[str, PathLike] | None = None,
        threads: int = 1,
        check_target: bool = True,
        verify: bool = True,
        signature: PathLike | None = None,
        compile_flags: Sequence[str] | None = None,
        dims: Mapping[str, int] | None = None,
        dynamic: bool = False,
        kernels: Kernels = "auto",
        compiler: PathLike | None = None,
    ) -> Model:
        """Loads a CompiledModel, a .vmfb or its bytes. A source file is first compiled for this device.

        `parameters` maps each scope to its file. `check_target=False` loads a module that names CPU features
        which the device lacks, or that may call one of IREE's faulty 32-bit routines. The first call of an .onnx,
        .tflite or .pt2 model is compared with its own framework, unless `verify` is False.
        The other options are those of `boardrun.compile`. Unlike that, `load` keeps a size open if nothing fixes it.
        """
        compile_options = CompileOptions(signature, compile_flags, dims, dynamic, kernels, compiler)
        load_options = LoadOptions(parameters, threads, check_target, verify)
        return load_model(self._session, path_or_bytes, compile_options, load_options)

    def put(self, array: Any, *, mutable: bool = False) -> DeviceTensor:
        """Copies an array to the device, where any number of calls can use it.

        A mutable tensor is passed with no copy, and keeps what the module writes to it. After a call that crashes
        or is stopped, it holds what had been written by then.
        """
        return memory.put(self._session, array, bool(mutable))


def connect(
    address: str | None = None,
    *,
    wait: float | None = None,
    token: str | None = None,
    ca: PathLike | None = None,
) -> Device:
    """Takes a device, and holds it until the Device is closed.

    `address` may also be a name or "tag:TAG" of boardrun.toml, and defaults to `$BOARDRUN_DEVICE`, else "local".
    `wait` is the longest time, in seconds, to queue for a busy device; None waits, and logs who holds it. `token` and
    `ca` (a certificate file) are for `grpc://` and `grpcs://`, and default to `$BOARDRUN_TOKEN` and `$BOARDRUN_CA`.
    """
    return Device(open_session(address, Caller(token, ca, seconds("wait", wait))))


def session_of(device: Device) -> Session:
    return device._session
