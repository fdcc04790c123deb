"""The errors that users catch. The agent raises them too, and the wire carries their class as a code."""

from typing import Any

from boardrun_proto.text import without_controls

# In the message of an UnfitModuleError, whose remedy then depends on who compiled the module.
OTHER_RELEASE = "the module was compiled by another release of IREE than the device runs"


class Error(Exception):
    """The base of every error that boardrun raises."""

    def __str__(self) -> str:
        # Messages quote names from files and peers, and a traceback would send their control codes to the terminal.
        return without_controls(super().__str__())

    def __reduce__(self) -> str | tuple[Any, ...]:
        # By default, pickle would look for the class in `boardrun`, which a board lacks.
        name = type(self).__name__
        return (_revive, (name, self.args)) if globals().get(name) is type(self) else super().__reduce__()


def _revive(name: str, arguments: tuple[Any, ...]) -> Any:
    return globals()[name](*arguments)


class InputError(Error):
    """An input, argument or data file is not what was expected. The session goes on."""


class ModelError(Error):
    """A model cannot be compiled, stored, loaded or called on this device. The session goes on."""


class CrashError(Error):
    """A model's process died. If earlier calls had changed its state, it needs a reset before the next call."""


class DeadlineError(Error):
    """A call overran its timeout. If earlier calls had changed the model's state, it needs a reset before the next."""


class BusyError(Error):
    """Someone else held the device for longer than `wait`, or its queue is full."""


class ConnectError(Error):
    """The device cannot be reached, refused the connection, or was lost."""


# Tracebacks show the names that users import.
for _public in (Error, InputError, ModelError, CrashError, DeadlineError, BusyError, ConnectError):
    _public.__module__ = "boardrun"


class UnfitModuleError(ModelError):
    """A ModelError that compiling again would cure. The host adds the flags to use."""


class UnimplementedError(ConnectError):
    """The peer is of another release, and lacks an operation."""


class CredentialsError(ConnectError):
    """The device answers, but it and this host do not trust each other."""


class UnreachableError(ConnectError):
    """Nothing answers at the device's address, as when it is off, rebooting or hung."""


class CancelledError(Error):
    """The answer to a batch whose caller has stopped waiting. It has a message if work was under way."""


class StoreError(ModelError):
    """A ModelError that is the fault of the device's disk, so another board may do."""
