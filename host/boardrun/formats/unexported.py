"""Files that hold no graph which can be read without the code of their model."""

from pathlib import Path

from boardrun_proto.errors import ModelError

_NEW_MODEL = "model = YourModel().eval()"
_EXPORT_MODEL = 'torch.onnx.export(model, (example_input,), "model.onnx")'
_EXPORT_STATE_DICT = _NEW_MODEL + "; model.load_state_dict(torch.load({!r}))", _EXPORT_MODEL
# The Python that loads each kind, and the Python that then exports it.
_EXPORT_LINES = {
    ".pt": _EXPORT_STATE_DICT,
    ".pth": _EXPORT_STATE_DICT,
    ".pt2": ("program = torch.export.load({!r})", 'torch.onnx.export(program, (), "model.onnx")'),
    ".safetensors": (_NEW_MODEL + "; safetensors.torch.load_model(model, {!r})", _EXPORT_MODEL),
}


def refuse_unexported(path: Path) -> None:
    """Raises an error that says how to export the file, if it is of such a kind."""
    if lines := _EXPORT_LINES.get(path.suffix.lower()):
        loading, exporting = lines
        raise ModelError(
            f"{path} is for PyTorch, which alone can run it. Export it to ONNX, in Python:\n"
            f"  {loading.format(str(path))}\n  {exporting}"
        )
