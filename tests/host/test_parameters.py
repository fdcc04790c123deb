import struct

import iree.runtime
import numpy as np
import pytest
from safetensors.numpy import save_file

from boardrun import ModelError
from boardrun.compiler.build import compile_model
from boardrun.compiler.parameters import check_parameters
from boardrun.targets import Target
from boardrun_proto import vmfb

KEY = "layer.poids é"
SOURCE = f"""
util.global private @w = #flow.parameter.named<"model"::"{KEY}"> : tensor<2x4xf32>
func.func @main(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {{
  %w = util.global.load @w : tensor<2x4xf32>
  %y = arith.mulf %x, %w : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}}
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    source = tmp_path_factory.mktemp("parameters") / "scale.mlir"
    source.write_text(SOURCE, encoding="utf-8")
    with compile_model(source, Target("x86_64")).open("rb") as file:
        return vmfb.read_module(file)


def gguf_content(array):
    """One tensor, after metadata that is a number and a list of strings."""

    def text(string):
        return struct.pack("<Q", len(string.encode())) + string.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, 1, 2)
    header += text("layers") + struct.pack("<II", 4, 12)
    header += text("words") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("bc")
    header += text(KEY) + struct.pack(f"<I{array.ndim}Q", array.ndim, *array.shape[::-1])
    header += struct.pack("<IQ", {"float32": 0, "float16": 1}[array.dtype.name], 0)
    return header + bytes(-len(header) % 32) + array.tobytes()


def save(path, array):
    if path.suffix == ".safetensors":
        save_file({KEY: array, "unused": np.zeros(1)}, path, metadata={"format": "np"})
    elif path.suffix == ".gguf":
        path.write_bytes(gguf_content(array))
    else:
        index = iree.runtime.ParameterIndex()
        index.add_buffer(KEY, array)
        index.create_archive_file(str(path))
    return {"model": path}


@pytest.mark.parametrize(
    ("name", "wrong", "found"),
    [
        ("w.safetensors", np.zeros((2, 4), "i4"), r"int32\[2, 4\]"),
        ("w.safetensors", np.zeros((3, 4), "f4"), r"float32\[3, 4\]"),
        ("w.safetensors", np.zeros((4, 2), "f4"), r"float32\[4, 2\]"),
        ("w.gguf", np.zeros((2, 8), "f2"), "32 bytes of float16"),
        ("w.irpa", np.zeros((2, 4), "f8"), "64 bytes"),
    ],
)
def test_only_an_entry_of_the_expected_type_passes(module, tmp_path, name, wrong, found):
    for shape in ((2, 4), (8,)):
        check_parameters(module, save(tmp_path / f"{len(shape)}{name}", np.zeros(shape, "f4")))
    with pytest.raises(ModelError, match=rf"{KEY}.* expects float32\[2, 4\] \(32 bytes\), but .* has {found}"):
        check_parameters(module, save(tmp_path / name, wrong))


@pytest.mark.parametrize("name", ["w.safetensors", "w.irpa", "w.gguf"])
@pytest.mark.parametrize("length", [0, 20])
def test_a_truncated_file_is_named(module, tmp_path, name, length):
    files = save(tmp_path / name, np.zeros((2, 4), "f4"))
    files["model"].write_bytes(files["model"].read_bytes()[:length])
    with pytest.raises(ModelError, match=f"{name} is damaged"):
        check_parameters(module, files)


@pytest.mark.parametrize("saved_as", ["w.safetensors", "w.irpa"])
def test_a_files_format_goes_by_its_content(module, tmp_path, saved_as):
    def renamed(dtype):
        return {"model": save(tmp_path / saved_as, np.zeros((2, 4), dtype))["model"].rename(tmp_path / "w.bin")}

    check_parameters(module, renamed("f4"))
    with pytest.raises(ModelError, match="the module expects"):
        check_parameters(module, renamed("f8"))
