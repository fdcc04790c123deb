"""A device that this program holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from boardrun.client import memory
from boardrun.client.loading import load_model
from boardrun.client.memory import DeviceTensor
from boardrun.client.model import Model
from boardrun.client.model_file import PathLike
from boardrun.client.session import Session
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
    ) -> Model:
        """Loads a .vmfb or its bytes, or compiles a .mlir, .onnx or .tflite file for this device and loads that.

        `signature` is a signature file, and `parameters` maps each scope to its file. `compile_flags` add
        to the device's own. `check_target=False` loads a module that names CPU features the device lacks.
        """
        options: dict[str, Any] = {"threads": threads, "compile_flags": compile_flags, "check_target": check_target}
        return Model(load_model(self._session, path_or_bytes, signature=signature, parameters=parameters, **options))

    def put(self, array: Any, *, mutable: bool = False) -> DeviceTensor:
        """Copies an array to the device, where any number of calls can use it.

        A mutable tensor is passed with no copy, and keeps what the module writes to it. After a call that crashes
        or is stopped, it holds what had been written by then.
        """
        return memory.put(self._session, array, bool(mutable))
