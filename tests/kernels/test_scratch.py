"""A kernel takes a slower tile before it takes much memory, so that a small core still holds the model."""

import numpy as np
import pytest

from boardrun.kernels.int8.backends.table import backend_for
from boardrun.kernels.int8.generator import write_kernel
from boardrun.kernels.int8.layers import Convolution, Depthwise, Slide, Window
from boardrun.kernels.int8.scaling import Rounding, Scaling
from kernels.cores import CORES

_SMALL_IMAGE = Window(1, Slide(4, 4, 3, padding=1), Slide(4, 4, 3, padding=1))
_DILATED_ROW = Window(1, Slide(1, 1), Slide(60, 60, 101, dilation=9, padding=450))
LAYERS = {
    "dense": (Convolution, Window.over_rows(1), (2, 1, 1, 50_001)),
    "deep convolution": (Convolution, _SMALL_IMAGE, (64, 3, 3, 384)),
    "dilated depthwise": (Depthwise, _DILATED_ROW, (32, 1, 101, 1)),
}


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4", "cortex-m55", "rv32imc", "rv64-v256"])
@pytest.mark.parametrize("name", LAYERS)
def test_scratch_memory_stays_small(core, name):
    kind, window, shape = LAYERS[name]
    weights = np.random.default_rng(0).integers(-3, 4, shape).astype(np.int16)
    scaling = Scaling(np.full(len(weights), 1e-3), Rounding.TWICE)
    layer = kind(window, weights, np.zeros(len(weights), np.int64), 0, scaling)
    assert write_kernel(layer, backend_for(CORES[core].target)).scratch_bytes <= 16 * 1024
