"""A lookup and a multiplication. On a small core, IREE's kernels for these are as good as ours would be."""

import math

import numpy as np

from boardrun.kernels.int8.backends.simd import Simd
from boardrun.kernels.int8.layers import Lookup, Multiply
from boardrun.kernels.int8.packing import ChannelTable, as_words
from boardrun.kernels.int8.plans.plan import Plan, requantizing_columns, split_channels
from boardrun.kernels.int8.requantizing import plan_requantizing

_LARGEST_PRODUCT = 255 * 255


def plan_lookup(layer: Lookup, backend: Simd, most_workgroups: int) -> Plan:
    """The constants are the entries, in the order of the input's unsigned byte."""
    runs = split_channels(math.prod(layer.shape), backend.add_tile())
    constants = as_words([np.roll(layer.entries, 128)])
    return Plan("lookup", {"runs": runs}, constants, None, workgroups=min(most_workgroups, runs[0].count))


def plan_multiply(layer: Multiply, backend: Simd, most_workgroups: int) -> Plan:
    requantizer = plan_requantizing(layer.scaling, _LARGEST_PRODUCT)
    batch, pixels, channels = layer.shape
    is_flat = pixels == 1
    runs = split_channels(batch * channels if is_flat else channels, backend.add_tile())
    values = {
        "runs": runs,
        "is_flat": is_flat,
        "table": ChannelTable(requantizing_columns(requantizer, backend)),
        "requantizer": requantizer,
        "has_small_steps": layer.scaling.factors.max() < 1 / 2,
    }
    workgroups = min(most_workgroups, runs[0].count if is_flat else batch * pixels)
    return Plan("multiply", values, as_words([]), None, workgroups=workgroups)
