"""Files that hold no graph which can be read without the code of their model."""

from pathlib import Path

from boardrun_proto.errors import ModelError

_NEW_MODEL = "model = YourModel().eval()"
_LOAD_STATE_DICT = _NEW_MODEL + "; model.load_state_dict(torch.load({!r}))"
# The Python that loads each kind.
_LOADING_LINES = {
    ".pt": _LOAD_STATE_DICT,
    ".pth": _LOAD_STATE_DICT,
    ".safetensors": _NEW_MODEL + "; safetensors.torch.load_model(model, {!r})",
}
_EXPORTING_LINE = 'torch.export.save(torch.export.export(model, (example_input,)), "model.pt2")'


def refuse_unexported(path: Path) -> None:
    """Raises an error that says how to export the file, if it is of such a kind."""
    if loading := _LOADING_LINES.get(path.suffix.lower()):
        raise ModelError(
            f"{path} is for PyTorch, and has no exported graph. Export the model in Python, and name that file:\n"
            f"  {loading.format(str(path))}\n  {_EXPORTING_LINE}"
        )
