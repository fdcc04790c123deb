"""Optional dependencies."""

from importlib.util import find_spec

from boardrun_proto.errors import ModelError


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raises an error that names the install command, unless `module` is installed."""
    if find_spec(module) is None:
        raise ModelError(
            f"{purpose} needs boardrun's `{extra}` extra; in boardrun's source folder, run: pip install '.[{extra}]'"
            + (" (with Python before 3.14)" if extra == "tflite" else "")
        )
