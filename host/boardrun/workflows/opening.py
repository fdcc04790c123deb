"""How a job gets its device and its model. It compiles before it queues, so that nobody waits for its compiler."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from boardrun.client.compiling import ModelLike, compile_for
from boardrun.client.device import Device, session_of
from boardrun.client.inputs import seconds
from boardrun.client.load_options import LoadOptions, split_options
from boardrun.client.loading import load_compiled
from boardrun.client.model import Model
from boardrun.compiler.compiled_model import CompiledModel
from boardrun.compiler.options import CompileOptions, PathLike
from boardrun.compiler.shapes import PlannedCalls
from boardrun.links.endpoint import Caller
from boardrun.transport.connecting import open_session
from boardrun.transport.device_info import DeviceInfo, kind_of
from boardrun_proto.errors import InputError

DeviceLike = str | Device | None  # an address, or a device that the caller holds


class PerTarget:
    """Compiles one model at most once for each kind of device. A tag may lead to several kinds."""

    def __init__(self, model: ModelLike, options: CompileOptions, calls: PlannedCalls | None = None) -> None:
        self._model = model
        self._options = options
        self._calls = calls
        self._compiled: dict[object, CompiledModel] = {}
        self._lock = threading.Lock()

    def __call__(self, info: DeviceInfo) -> CompiledModel:
        kind = kind_of(info)
        with self._lock:
            if kind not in self._compiled:
                self._compiled[kind] = compile_for(self._model, info, self._options, self._calls)
            return self._compiled[kind]


@contextmanager
def opened_device(
    device: DeviceLike,
    prepare: Callable[[DeviceInfo], object] | None = None,
    *,
    wait: float | None = None,
    token: str | None = None,
    ca: PathLike | None = None,
) -> Iterator[Device]:
    """Owns a device that it takes by its address. It leaves the caller's own Device open.

    `prepare` is called before it queues, if anyone else could be kept waiting by that work, and otherwise not at all.
    """
    if isinstance(device, Device):
        yield device
        return
    check_is_address(device)
    with Device(open_session(device, Caller(token, ca, seconds("wait", wait)), prepare)) as opened:
        yield opened


@contextmanager
def opened_model(
    model: ModelLike,
    device: DeviceLike,
    calls: PlannedCalls | None = None,
    *,
    wait: float | None = None,
    token: str | None = None,
    ca: PathLike | None = None,
    **options: Any,
) -> Iterator[Model]:
    """Owns a model that is compiled for those calls. `options` are the keywords of `Device.load`."""
    compiling, loading = split_options(options)
    compile_once = PerTarget(model, compiling, calls)
    with (
        opened_device(device, compile_once, wait=wait, token=token, ca=ca) as opened,
        load_on(opened, compile_once(opened.info), loading) as loaded,
    ):
        yield loaded


def load_on(device: Device, compiled: CompiledModel, options: LoadOptions) -> Model:
    return Model(load_compiled(session_of(device), compiled, options))


def check_is_address(device: object) -> None:
    if not isinstance(device, str | None):
        raise InputError(f"device: expected an address or a Device, got {type(device).__name__}")
