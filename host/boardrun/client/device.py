"""A device that this program holds."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from boardrun.client import memory, model_file
from boardrun.client.inputs import seconds
from boardrun.client.loading import load_model
from boardrun.client.memory import DeviceTensor
from boardrun.client.model import Model
from boardrun.client.model_file import PathLike
from boardrun.links.endpoint import Caller
from boardrun.transport.connecting import open_session
from boardrun.transport.session import Session
from boardrun.util.closable import Closable


class Device(Closable):
    """A device from `connect`, held exclusively until it is closed. Threads may share it."""

    def __init__(self, session: Session) -> None:
        self._session, self.info = session, session.info

    def close(self) -> None:
        """Frees every model and tensor, and gives the device back. Closing it again does nothing."""
        self._session.close()

    def load(
        self,
        path_or_bytes: PathLike | bytes,
        *,
        signature: PathLike | None = None,
        parameters: Mapping[str, PathLike] | None = None,
        threads: int = 1,
        compile_flags: Sequence[str] | None = None,
        check_target: bool = True,
        verify: bool = True,
        dims: Mapping[str, int] | None = None,
    ) -> Model:
        """Loads a .vmfb or its bytes, or compiles a .mlir, .onnx or .tflite file for this device and loads that.

        `signature` is a signature file, and `parameters` maps each scope to its file. `compile_flags` add
        to the device's own. `check_target=False` loads a module that names CPU features the device lacks,
        or that may call one of IREE's faulty 32-bit routines.
        The first call of an .onnx or .tflite model is compared with its own framework, unless `verify` is False.
        `dims` fixes dynamic sizes before compiling, each by its name or as "INPUT.AXIS". That can be much cheaper.
        """
        options: dict[str, Any] = {"threads": threads, "compile_flags": compile_flags, "check_target": check_target}
        options |= {"verify": verify, "dims": dims}
        return Model(load_model(self._session, path_or_bytes, signature=signature, parameters=parameters, **options))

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


def connect_for(
    model: PathLike, address: str | None, *, wait: float | None, ca: PathLike | None, **options: Any
) -> Device:
    """Compiles a model, and only then queues for the device. `options` are the keywords of `load_on`."""
    prepare = partial(model_file.prepare, model, **model_file.source_options(options))
    return Device(open_session(address, Caller(None, ca, seconds("wait", wait)), prepare))


def load_on(device: Device, model: PathLike, **options: Any) -> Model:
    """As `Device.load`, but it also takes the `calls` to compile for."""
    return Model(load_model(device._session, model, **options))
