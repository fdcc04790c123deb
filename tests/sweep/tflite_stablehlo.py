"""The operators of StableHLO that LiteRT runs. `test_stablehlo.py` has the others."""

import numpy as np

from sweep.drawing import family
from sweep.tflite_models import FAMILIES


@family(FAMILIES, "STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM", "float32 int32")
@family(FAMILIES, "STABLEHLO_AND", "bool")
def elementwise(g):
    return g(g.input((3, 7), -99, batch=True), g.input((3, 7), -99, batch=True))


@family(FAMILIES, "STABLEHLO_GATHER", "float32 int32", 4)
def windows(g):
    """Some start outside the tensor."""
    shape, vector_axis, mapped, sizes, collapsed, offsets = g.pick(
        ((6, 1), 1, [0], [1, 4, 7], [0], [1, 2]),
        ((2, 3, 2), 2, [2, 0], [2, 3, 1], [2], [1, 3]),
        ((3, 5), 0, [0, 1, 2], [1, 1, 1], [0, 1, 2], []),
        ((4,), 1, [1], [5, 2, 3], [], [0, 2, 3]),
    )
    options = {"startIndexMap": mapped, "sliceSizes": sizes, "collapsedSliceDims": collapsed, "offsetDims": offsets}
    indices = g.given(g.indices(shape, 9, False, g.pick("int32", "int64")))
    rank = len(offsets) + len(shape) - (vector_axis < len(shape))
    g.seen.setdefault("y0", np.zeros([1] * rank))  # LiteRT takes the rank of the output from the file
    return g(g.input((5, 4, 7)), indices, kind="StablehloGather", indexVectorDim=vector_axis, **options)


@family(FAMILIES, "STABLEHLO_PAD", "float32 int32", 3)
def padding(g):
    low, high, gaps = g.pick(([1, 0], [2, 3], [0, 0]), ([0, 2], [1, 0], [1, 2]), ([-1, -2], [1, -1], [0, 1]))
    options = {"edgePaddingLow": low, "edgePaddingHigh": high, "interiorPadding": gaps}
    return g(g.input((3, 7)), np.array(7, g.dtype), kind="StablehloPad", **options)
