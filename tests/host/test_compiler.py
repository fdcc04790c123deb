import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from boardrun import InputError, ModelError
from boardrun.compiler.build import compile_model
from boardrun.compiler.sources import is_source
from boardrun.compiler.subprocesses import compiler_path, run_tool
from boardrun.targets import Target
from boardrun_proto import vmfb
from boardrun_proto.signature import Argument, Quantization, Signature

TARGET = Target("x86_64")
DOUBLE = """
func.func @main(%x: tensor<?x4xi8>) -> tensor<?x4xi8> attributes {iree.reflection = {author = "me"}} {
  %y = arith.addi %x, %x : tensor<?x4xi8>
  return %y : tensor<?x4xi8>
}
"""
TORCH = """
func.func @main(%x: !torch.vtensor<[?,4],ui8>) -> !torch.vtensor<[?,4],ui8> {
  return %x : !torch.vtensor<[?,4],ui8>
}
"""


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "réseau (1).MLIR"
    path.write_text(DOUBLE)
    return path


def read(path):
    with path.open("rb") as file:
        return vmfb.read_module(file, verify=True)


def described(argument):
    return {"main": Signature("main", (argument,), (Argument(""),))}


def test_sources_are_known_by_suffix(tmp_path):
    names = ["a.mlir", "a.mlirbc", "A.ONNX", "a.vmfb", "onnx"]
    assert [is_source(tmp_path / name) for name in names] == [True, True, True, False, False]


@pytest.mark.slow
def test_a_hit_goes_by_content_and_needs_no_compiler(source):
    built = compile_model(source, TARGET)
    copy = source.rename(source.with_name("copy.mlir"))
    script = f"""
import pathlib, subprocess, sys
from boardrun.compiler.build import compile_model
from boardrun.targets import Target
subprocess.run = None
path = compile_model(pathlib.Path(sys.argv[1]), {TARGET!r})
print(path, "onnx" in sys.modules, "iree.compiler" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script, copy], text=True) == f"{built} False False\n"
    copy.write_text(DOUBLE.replace("x4x", "x5x"))
    assert read(compile_model(copy, TARGET)).functions["main"].signature.inputs[0].shape == (None, 5)


@pytest.mark.slow
def test_a_damaged_entry_is_rebuilt_by_racing_threads(source):
    built = compile_model(source, TARGET)
    content = bytearray(built.read_bytes())
    content[len(content) // 2] ^= 1
    built.write_bytes(content)
    with ThreadPoolExecutor() as pool:
        modules = list(pool.map(lambda _: read(compile_model(source, TARGET)), range(2)))
    assert [list(module.functions) for module in modules] == [["main"]] * 2


@pytest.mark.slow
def test_an_extra_flag_replaces_the_devices_and_its_file_is_part_of_the_key(source, tmp_path):
    flags_file = tmp_path / "flags.txt"
    for feature in ("avx", "sse4.2"):
        flags_file.write_text(f"--iree-llvmcpu-target-cpu-features=+{feature}")
        target = Target("x86_64", ("avx2",))
        extra_flags = ["-iree-llvmcpu-target-cpu-features=+sse2", f"@{flags_file}"]
        features = read(compile_model(source, target, extra_flags)).targets[0].features
        assert feature in features
        assert "avx2" not in features
    assert "avx" not in features


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_signature_is_stamped_into_a_file_from_windows(source, encoding):
    source.write_bytes(DOUBLE.replace("\n", "\r\n").encode(encoding))
    argument = Argument('pi"xels\\, %é', ("rows", 4), "uint8", Quantization(0.5, 3))
    function = read(compile_model(source, TARGET, signatures=described(argument))).functions["main"]
    assert function.signature.inputs == (argument,)
    assert function.reflection["author"] == "me"


@pytest.mark.slow
def test_torch_bytecode_gets_its_types_stamped(source):
    source.write_text(TORCH)
    bytecode = source.with_suffix(".mlirbc")
    subprocess.run([compiler_path().with_stem("iree-opt"), source, "--emit-bytecode", "-o", bytecode], check=True)
    signature = read(compile_model(bytecode, TARGET)).functions["main"].signature
    assert str(signature) == "main(input0: uint8[?, 4]) -> (output0: uint8[?, 4])"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "signatures", "message"),
    [
        (DOUBLE, described(Argument("x", (1, 5))), r"says \?\[1, 5\], but the module has int8\[\?, 4\]"),
        (TORCH, described(Argument("x", dtype="float32")), "says float32.*, but the module has uint8"),
        (DOUBLE, {"predict": Signature("predict", (), ())}, "describes 'predict', but the module has main"),
        (DOUBLE.replace("addi %x", "addi %z"), None, r"(?s)MLIR.:3:\d+: use of undeclared SSA value"),
        ("// nothing\n", None, "has no public function"),
    ],
    ids=["shape", "Torch dtype", "function", "syntax", "no function"],
)
def test_a_bad_source_or_signature_is_a_model_error(source, text, signatures, message):
    source.write_text(text)
    with pytest.raises(ModelError, match=message):
        compile_model(source, TARGET, signatures=signatures)


def test_bad_arguments_are_refused_at_once(source):
    with pytest.raises(InputError, match="expected a list of strings"):
        compile_model(source, TARGET, "--iree-opt-level=O3")
    with pytest.raises(InputError, match="-o is not allowed"):
        compile_model(source, TARGET, ["-o", "x.vmfb"])
    with pytest.raises(ModelError, match="is missing"):
        compile_model(source.with_name("absent.onnx"), TARGET)
    source.write_text("")
    with pytest.raises(ModelError, match="is an empty file"):
        compile_model(source, TARGET)


def test_a_tool_that_floods_and_dies_gives_a_short_error(tmp_path):
    script = """
import os, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.write(2, b"warning: noise\\n" * 100 + (b"error: bad " + b"x" * 1_000_000 + b"\\n") * 20)
os.abort()
"""
    with pytest.raises(ModelError, match=r"Abort.*\n  error: bad x") as caught:
        run_tool([sys.executable, "-c", script], "cannot compile", tmp_path)
    assert len(str(caught.value)) < 6000
