"""A pool. An average's constants are a row of a table for each number of taps that a window can have on the image."""

import numpy as np

from boardrun.kernels.int8.backends.base import Backend
from boardrun.kernels.int8.layers import AveragePool, MaxPool
from boardrun.kernels.int8.packing import ChannelTable, as_words
from boardrun.kernels.int8.plans.plan import Plan, headroom_of, requantizing_columns, split_channels
from boardrun.kernels.int8.requantizing import plan_requantizing


def plan_max_pool(layer: MaxPool, backend: Backend) -> Plan:
    values = {"runs": split_channels(layer.channels, backend.pool_tile(layer))}
    return Plan("max_pool", values, as_words([]))


def plan_average_pool(layer: AveragePool, backend: Backend) -> Plan:
    counts = np.array(layer.window.counts_inside())
    requantizer = plan_requantizing(layer.scaling, 255 * int(counts.max()))
    headroom = headroom_of(requantizer, backend)
    bias = -counts * layer.input_zero_point << headroom
    table = ChannelTable({"count": counts, "bias": bias, **requantizing_columns(requantizer, backend)})
    values = {
        "runs": split_channels(layer.channels, backend.pool_tile(layer)),
        "table": table,
        "requantizer": requantizer,
        "headroom": headroom,
    }
    return Plan("average_pool", values, as_words([table.pack(0, len(counts))]))
