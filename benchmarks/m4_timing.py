"""Estimates a Cortex-M4's cycles, by pricing each instruction that `qemu:cortex-m4` executes."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from real_models import seeded_call

import boardrun
from boardrun.cores.qemu.microcontrollers import MACHINES
from boardrun.cores.qemu.process import option_value
from kernels.programs import build_plugin

_SOURCE = Path(__file__).with_name("sources") / "m4_timing.c"


def estimated_cycles(paths):
    """Returns the estimate for one call of each model."""
    plugin = build_plugin("qemu-system-arm", _SOURCE)
    with tempfile.NamedTemporaryFile() as file:
        totals = np.memmap(file, np.uint64, "w+", shape=2)
        option = f"{option_value(plugin)},totals={option_value(Path(file.name))}"
        priced = MACHINES["cortex-m4"]._replace(arguments=("-plugin", option))
        with mock.patch.dict(MACHINES, {"cortex-m4": priced}), boardrun.connect("qemu:cortex-m4") as device:
            return [_price_call(device, path, totals) for path in paths]


def _price_call(device, path, totals):
    with seeded_call(device, path) as (model, data):
        before = totals.copy()
        result = model.run(data)
        instructions, cycles = (totals - before).tolist()
    # The plugin also sees the few instructions that start each launch.
    assert 1 <= instructions / result.instructions < 1.02, f"priced {instructions} of {result.instructions}"
    return cycles
