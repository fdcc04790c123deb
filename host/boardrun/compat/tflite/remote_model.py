"""A TFLite model on a device. It is compiled when first needed, which is when LiteRT resolves its operators."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from boardrun.client.device import Device
from boardrun.client.model import Model, loaded_of
from boardrun.compat.tflite.errors import CrashRuntimeError, InputRuntimeError, ModelRuntimeError
from boardrun.results.result import Result
from boardrun.tensors.arrays import Array
from boardrun.util.cache import cached
from boardrun_proto.errors import CrashError, InputError, ModelError


class RemoteModel:
    def __init__(self, device: Device, name: str, content: bytes, threads: int, verify: bool) -> None:
        self._device, self._name, self._content, self._threads, self._verify = device, name, content, threads, verify
        self._model: Model | None = None

    def load(self) -> Model:
        if self._model is None:
            # The user's file may have any suffix, and may have changed since its details were read.
            path = Path(re.sub(r"[^\w-]", "_", Path(self._name).stem)[:40] + ".tflite")
            recipe = path.name, hashlib.sha256(self._content).hexdigest()
            try:
                path = (
                    cached("modules", recipe, "", lambda result, _: (result / path).write_bytes(self._content)) / path
                )
                self._model = self._device.load(path, threads=self._threads, verify=self._verify)
            except ModelError as error:
                raise ModelRuntimeError(str(error).replace(str(path), self._name)) from None
            self._content = b""
        return self._model

    def reset(self) -> None:
        if self._model:
            self._model.reset()

    def run(self, function: str, inputs: Sequence[Array], *, is_trial: bool = False) -> Result:
        """A trial leaves the model's state as it is."""
        try:
            if is_trial and (loaded := loaded_of(self.load())).first_calls.keeps_state and loaded.source:
                with self._device.load(loaded.source.path, verify=False) as copy:
                    return copy.run(*inputs, function=function)
            return self.load().run(*inputs, function=function)
        except InputError as error:
            raise InputRuntimeError(str(error)) from None
        except ModelError as error:
            raise ModelRuntimeError(str(error)) from None
        except CrashError as error:
            raise CrashRuntimeError(str(error)) from None
