"""Narrow products of seeded shapes, with each tensor against a page that cannot be touched."""

import ctypes
import math
import mmap
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from boardrun.kernels.int8.layers import Slide, Window
from boardrun.kernels.mlir.kernel import KernelWriter
from boardrun.kernels.narrow.launch import NarrowKernels
from boardrun.kernels.narrow.layers import Input, Product, Weights
from boardrun.kernels.narrow.units import unit_for
from boardrun.kernels.objects import build_object


class Recorder(KernelWriter):
    """Keeps each launch with its tensors, and the value of each constant."""

    def __init__(self, layouts):
        super().__init__(layouts)
        self.launches = []
        self.values = {}

    def constant(self, array):
        tensor = super().constant(array)
        self.values[tensor] = array
        return tensor

    def dispatch(self, executable, inputs, layouts, sizes=()):
        results = super().dispatch(executable, inputs, layouts, sizes)
        self.launches.append((executable, [*inputs, *results]))
        return results


def guarded(tensor, is_at_end):
    """Returns memory for the tensor, right before or right after a page that cannot be touched."""
    size = math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    pages[:] = 0xFF  # a NaN, so that nothing unwritten can be used unseen
    for start in (0, mmap.PAGESIZE + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (inner - size if is_at_end else 0)
    return pages[start : start + size].view(tensor.dtype).reshape(tensor.shape)


def draw(random, kind):
    """Returns a product, an input, and the input's rows."""
    columns, channels, rows = (
        int(random.integers(*span)) for span in ((1, 150), (9, 140), (1, random.choice([4, 140])))
    )
    x = random.integers(-128, 128, (rows, channels)).astype("int8" if kind == Input.BYTES else "float32")
    matrix = x
    window = None
    may_have_window = kind in (Input.BYTES, Input.RANGE_OF_TENSOR)
    if kind == Input.RANGE_OF_IMAGE or (may_have_window and random.integers(2)):
        window = Window(1, Slide(1, 1), Slide(rows, rows, taps=3, padding=1))
        padded = np.pad(x, [(1, 1), (0, 0)])
        matrix = np.hstack([padded[:-2], padded[1:-1], padded[2:]])
        x = x.reshape(1, 1, rows, channels)
    depth = matrix.shape[1]
    block = depth if kind.has_zero_point else int(random.choice([16, 32, 64, depth]))
    table = (columns, -(-depth // block))
    highest = random.choice([8, 128])
    integers = random.integers(-highest, highest, (columns, depth)).astype(np.int8)
    weights = Weights(integers, random.uniform(0.5, 1, table), random.integers(-3, 3, table), block)
    return Product(weights, kind, random.standard_normal(columns), window=window), x, matrix


def run_all(library, cases):
    for recorder, product, x, matrix in cases:
        weights = product.weights
        blocks = np.arange(weights.depth) // weights.block
        real = (weights.integers - weights.zero_points[:, blocks]) * weights.scales[:, blocks]
        expected = matrix @ real.T + product.bias
        # An element of the input moves by at most half a step, which is about 0.5 here.
        is_exact = product.input in (Input.FLOATS, Input.BYTES)
        allowed = np.abs(real).sum(axis=1).max() * (1e-4 if is_exact else 0.51)
        for is_at_end in (False, True):
            arrays = {tensor: guarded(tensor, is_at_end) for tensor in recorder.tensors}
            for tensor, value in {**recorder.values, recorder.inputs[0]: x}.items():
                arrays[tensor][...] = value
            for name, tensors in recorder.launches:
                addresses = [ctypes.c_void_p(arrays[tensor].ctypes.data) for tensor in tensors]
                ctypes.CDLL(library)[f"run_{name}"](*addresses)
            assert_allclose(arrays[tensors[-1]].reshape(expected.shape), expected, atol=allowed)


@pytest.mark.long
@pytest.mark.parametrize("kind", Input)
def test_a_kernel_touches_only_its_tensors(local_device, tmp_path, kind):
    target = local_device.info.target
    kernels = NarrowKernels(target, unit_for(target))
    random = np.random.default_rng(kind.value)
    cases = []
    for _ in range(12):
        product, x, matrix = draw(random, kind)
        recorder = Recorder([(x.dtype.name, x.shape)])
        assert kernels.serves(product)
        kernels.launch(recorder, product, *recorder.inputs)
        cases.append((recorder, product, x, matrix))

    source = kernels.definitions()
    for name, executable in kernels._executables.items():
        tensors = [*executable.inputs, *executable.outputs]
        source += f"""
            __attribute__((visibility("default"))) void run_{name}({", ".join(f"void *{each}" for each in tensors)}) {{
              for (int at = {executable.workgroups}; at--;) {name}({", ".join(tensors)}, at);
            }}"""
    library = tmp_path / "kernels.so"
    built = build_object(target, source, kernels.c_flags)
    subprocess.run([sys.executable, "-m", "ziglang", "ld.lld", "-shared", built, "-o", library], check=True)

    process = multiprocessing.get_context("spawn").Process(target=run_all, args=(library, cases))
    process.start()
    process.join()
    assert process.exitcode == 0
