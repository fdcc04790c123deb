"""A TFLite model on a device. It is compiled when first needed, which is when LiteRT resolves its operators."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boardrun.client.device import Device, load_on
from boardrun.client.model import Model, loaded_of
from boardrun.compat.tflite.errors import CrashRuntimeError, InputRuntimeError, ModelRuntimeError
from boardrun.compiler.shapes import calls_of
from boardrun.results.result import Result
from boardrun.tensors.arrays import Array
from boardrun.util.cache import cached
from boardrun_proto.errors import CrashError, InputError, ModelError


class RemoteModel:
    def __init__(self, device: Device, name: str, content: bytes, *, is_dynamic: bool, **options: Any) -> None:
        """`options` are keywords of `Device.load`."""
        self._device, self._name, self._content, self._options = device, name, content, options
        self._model: Model | None = None
        self._is_dynamic, self._shapes = is_dynamic, dict[str, Sequence[tuple[int, ...]]]()

    def fix_shapes(self, function: str, shapes: Sequence[tuple[int, ...]]) -> None:
        """With new ones, the model is compiled again, and loses its state."""
        if not self._is_dynamic and self._shapes.get(function) != shapes:
            self._shapes[function] = shapes
            if self._model:
                self._model.close()
            self._model = None

    def load(self) -> Model:
        self._model = self._model or self._load(**self._options)
        return self._model

    def _load(self, **options: Any) -> Model:
        # The user's file may have any suffix, and may have changed since its details were read.
        path = Path(re.sub(r"[^\w-]", "_", Path(self._name).stem)[:40] + ".tflite")
        recipe = path.name, hashlib.sha256(self._content).hexdigest()
        try:
            path = cached("modules", recipe, "", lambda result, _: (result / path).write_bytes(self._content)) / path
            return load_on(self._device, path, calls=calls_of(self._shapes), **options)
        except ModelError as error:
            raise ModelRuntimeError(str(error).replace(str(path), self._name)) from None

    def reset(self) -> None:
        if self._model:
            self._model.reset()

    def run(self, function: str, inputs: Sequence[Array], *, is_trial: bool = False) -> Result:
        """A trial leaves the model's state as it is."""
        try:
            if is_trial and loaded_of(self.load()).first_calls.keeps_state:
                with self._load(verify=False) as copy:
                    return copy.run(*inputs, function=function)
            return self.load().run(*inputs, function=function)
        except InputError as error:
            raise InputRuntimeError(str(error)) from None
        except ModelError as error:
            raise ModelRuntimeError(str(error)) from None
        except CrashError as error:
            raise CrashRuntimeError(str(error)) from None
