"""Run IREE modules on ARM and RISC-V boards and emulators, and get the outputs with cycle counts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from boardrun_proto import __version__ as __version__
from boardrun_proto.errors import (
    BusyError,
    ConnectError,
    CrashError,
    DeadlineError,
    Error,
    InputError,
    ModelError,
)

if TYPE_CHECKING:
    from boardrun.connecting import connect, info
    from boardrun.device import Device
    from boardrun.execution_session import ExecutionSession
    from boardrun.interpreter import Interpreter
    from boardrun.memory import DeviceTensor
    from boardrun.model import Model
    from boardrun.result import Result
    from boardrun_proto.signature import Signature

__all__ = [
    "BusyError",
    "ConnectError",
    "CrashError",
    "DeadlineError",
    "Device",
    "DeviceTensor",
    "Error",
    "ExecutionSession",
    "InputError",
    "Interpreter",
    "Model",
    "ModelError",
    "Result",
    "Signature",
    "connect",
    "info",
]

# Imported on first use, so that `boardrun --help` pays for neither NumPy nor gRPC.
_HOMES = {
    "Device": "boardrun.device",
    "DeviceTensor": "boardrun.memory",
    "ExecutionSession": "boardrun.execution_session",
    "Interpreter": "boardrun.interpreter",
    "Model": "boardrun.model",
    "Result": "boardrun.result",
    "Signature": "boardrun_proto.signature",
    "connect": "boardrun.connecting",
    "info": "boardrun.connecting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'boardrun' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
