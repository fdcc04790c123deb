"""Integers of 4 and 2 bits. A file packs them densely, from the lowest bits of each byte up."""

import math
from typing import Any

import numpy as np

from boardrun.tensors.arrays import Array

BITS = {"int4": 4, "uint4": 4, "int2": 2}


def unpacked(data: Any, dtype: str, shape: tuple[int, ...]) -> Array:
    """Returns the values as int8."""
    bits = BITS[dtype]
    packed = np.frombuffer(data, np.uint8)
    # Each value goes to the top of a byte of its own, so that shifting it down again extends its sign.
    raised = np.stack([packed << (8 - end) for end in range(bits, 9, bits)], axis=1)
    values = raised.view(np.uint8 if dtype.startswith("u") else np.int8) >> (8 - bits)
    return values.view(np.int8).reshape(-1)[: math.prod(shape)].reshape(shape)
