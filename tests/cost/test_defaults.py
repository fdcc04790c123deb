"""What boardrun chooses for each kind of core."""

from pathlib import Path

import numpy as np
import pytest

import boardrun
from boardrun.compiler.build import compile_model
from boardrun.targets import Target
from support import REPOSITORY, require_core_emulators
from support.tflite_models import Writer, classifier
from sweep.cases import make_cases
from sweep.running import run_cases

INT8_MATMUL = REPOSITORY / "tests/board/int8_matmul.mlir"
PI_5 = Target("aarch64", ("neon", "fp-armv8", "lse", "fullfp16", "rdm", "rcpc", "dotprod"), 128)
OWN_TILES = "--iree-llvmcpu-target-vector-width-in-bytes=16"
PRODUCTS = "CONV_2D|FULLY_CONNECTED|BATCH_MATMUL|TRANSPOSE_CONV|onnx (Conv|Gemm|MatMul|QLinear(Conv|MatMul))"


@pytest.mark.parametrize("name", ["matmul", "net.tflite"])
def test_int8_products_use_sdot_on_a_raspberry_pi_5(name):
    Path("net.tflite").write_bytes(classifier("int8"))
    content = compile_model(INT8_MATMUL if name == "matmul" else Path(name), PI_5).read_bytes()
    words = np.frombuffer(content[(start := content.index(b"\x7fELF")) :][: (len(content) - start) // 4 * 4], "<u4")
    by_vector, by_element = words & 0xBFE0FC00 == 0x0E809400, words & 0xBFC0F400 == 0x0F80E000
    assert (by_vector | by_element).sum() >= 2


@pytest.mark.long
def test_tiles_that_fit_the_registers_are_cheaper_and_smaller(core):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 64, 64), np.int8)
    ours, irees = (core.load(INT8_MATMUL, compile_flags=flags) for flags in ([], [OWN_TILES]))
    np.testing.assert_array_equal(ours.run(a, b).outputs[0], a.astype(np.int32) @ b)
    assert ours.run(a, b).cycles < 0.8 * irees.run(a, b).cycles
    assert ours.footprint.code_bytes < irees.footprint.code_bytes


def fills(dtype, cases):
    """A function that fills a part of a tensor for each offset and length, and a new tensor of any size."""
    whole, lines = f"tensor<300x{dtype}>", []
    for at, (offset, length) in enumerate(cases):
        lines += [
            f"%part{at} = flow.tensor.splat %value : tensor<{length}x{dtype}>",
            f"%at{at} = arith.constant {offset} : index",
            f"%y{at} = flow.tensor.update %part{at}, %x[%at{at}] : tensor<{length}x{dtype}> -> %x as {whole}",
        ]
    names, types = ", ".join(f"%y{at}" for at in range(len(cases))), ", ".join([whole] * len(cases))
    body = "\n".join(lines)
    return f"""func.func @main(%x: {whole}, %value: {dtype}, %n: index) -> ({types}, tensor<?x{dtype}>) {{
      {body}
      %any = flow.tensor.splat %value : tensor<?x{dtype}>{{%n}}
      return {names}, %any : {types}, tensor<?x{dtype}>
    }}"""


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_a_fill_writes_just_its_elements(core, bits):
    cases = [(0, 1), (1, 1), (1, 2), (3, 2), (2, 67), (0, 128), (5, 290), (7, 131)]
    Path("fills.mlir").write_text(fills(f"i{bits}", cases))
    model, x = core.load("fills.mlir", verify=False), np.arange(300).astype(f"int{bits}")
    *outputs, any_size = (result := model.run(x, -93, 100_003)).outputs
    for (offset, length), output in zip(cases, outputs, strict=True):
        expected = x.copy()
        expected[offset : offset + length] = -93
        np.testing.assert_array_equal(output, expected)
    np.testing.assert_array_equal(any_size, np.full(100_003, -93))
    assert 0.25 < result.cycles / any_size.nbytes < 0.4  # a store for each four bytes


def test_rescaling_keeps_every_bit(local_device):
    """Each shift from 32 to 62, with ties of both signs. The weights are 1, so each sum is an input and a bias."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    writer, shifts = Writer(), np.repeat(np.arange(2, 33), 2)
    scales = np.tile([1, 1.37], 31) * 2.0**-shifts
    bias = np.tile([1, -1, -1, 1], 16)[:62] * np.minimum(3 * 2 ** (shifts - 1), 2**31 - 200)
    x = writer.tensor("x", [-1, 16, 16, 1], "int8", 1.0, 3)
    weights = writer.tensor("w", [62, 1, 1, 1], "int8", scales, data=np.ones((62, 1, 1, 1)))
    y = writer.tensor("y", [-1, 16, 16, 62], "int8", 1.0, -2)
    inputs = [x, weights, writer.tensor("b", [62], "int32", scales, data=bias)]
    writer.operator("CONV_2D", inputs, [y], "Conv2D", strideW=1, strideH=1)
    Path("net.tflite").write_bytes(writer.end_graph([x], [y]).content())
    image = np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)
    interpreter = Interpreter("net.tflite", experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    interpreter.set_tensor(x, image)
    interpreter.invoke()
    model = local_device.load("net.tflite", dynamic=True, verify=False)  # which leaves the layer to IREE
    assert {layer.made_by for layer in model.compiled.layers} == {"iree"}
    (found,) = model.run(image).outputs
    np.testing.assert_array_equal(found, interpreter.get_tensor(y))


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    "address", ["qemu:riscv32", "qemu:riscv64?vlen=256", "qemu:springbok", "qemu:linux-aarch64?cpu=cortex-a76"]
)
def test_products_are_right_on_each_core_with_its_own_defaults(address):
    require_core_emulators()
    with boardrun.connect(address) as device:
        verdicts = run_cases(device, make_cases(2, PRODUCTS))
    assert {name: each.message for name, each in verdicts.items() if each.kind == "wrong"} == {}
    assert sum(each.kind == "right" for each in verdicts.values()) > 0.85 * len(verdicts)
