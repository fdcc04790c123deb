"""Files of PyTorch's that must be exported first, because they hold no graph that runs without their model's code."""

import zipfile
from contextlib import suppress
from pathlib import Path

from boardrun_proto.errors import ModelError

_NEW_MODEL = "model = YourModel().eval()"
_EXPORT = 'torch.export.save(torch.export.export(model, (example_input,)), "model.pt2")'
_PICKLE_BYTES_READ = 1 << 16


def refuse_unexported(path: Path) -> None:
    """Raises an error that says how to export the file, if it is of such a kind."""
    name = repr(str(path))
    if path.suffix.lower() == ".safetensors":
        raise _with_lines(path, f"{_NEW_MODEL}; safetensors.torch.load_model(model, {name})")
    if path.suffix.lower() not in (".pt", ".pth"):
        return
    entries, pickle = _look_inside(path)
    if "archive_format" in entries:
        raise ModelError(f"{path} is from torch.export.save; rename it so that its name ends in .pt2")
    if "constants.pkl" in entries:
        raise _with_lines(path, f"{_NEW_MODEL}; model.load_state_dict(torch.jit.load({name}).state_dict())")
    if b"_forward_hooks" in pickle:  # every module has these, and a dictionary of weights has none
        raise _with_lines(path, f"model = torch.load({name}, weights_only=False).eval()  # this runs the file's code")
    raise _with_lines(path, f"{_NEW_MODEL}; model.load_state_dict(torch.load({name}))")


def _with_lines(path: Path, loading: str) -> ModelError:
    return ModelError(
        f"{path} is for PyTorch, and has no exported graph. Export the model in Python, and name that file:\n"
        f"  {loading}\n  {_EXPORT}"
    )


def _look_inside(path: Path) -> tuple[list[str], bytes]:
    """Returns the names in the archive, and the first bytes of its pickle. Any other file has neither."""
    with suppress(OSError, zipfile.BadZipFile, RuntimeError), zipfile.ZipFile(path) as archive:
        entries = {entry.partition("/")[2]: entry for entry in archive.namelist()}
        if "data.pkl" not in entries:
            return list(entries), b""
        with archive.open(entries["data.pkl"]) as pickle:
            return list(entries), pickle.read(_PICKLE_BYTES_READ)
    return [], b""
