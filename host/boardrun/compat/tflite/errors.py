"""Scripts catch ValueError and RuntimeError, so each error is also of the class that LiteRT raises."""

from boardrun_proto.errors import CrashError, InputError, ModelError


class InputValueError(InputError, ValueError):
    pass


class InputRuntimeError(InputError, RuntimeError):
    pass


class ModelValueError(ModelError, ValueError):
    pass


class ModelRuntimeError(ModelError, RuntimeError):
    pass


class CrashRuntimeError(CrashError, RuntimeError):
    pass
