"""cores.py FOLDER: what MLPerf Tiny's int8 models cost on each microcontroller, and how fast RTL is simulated."""

import sys
import time
from pathlib import Path

import numpy as np
from harness import print_table

import boardrun
from boardrun.compiler.build import declared_inputs
from boardrun.links.rtl.building import simulator_library
from boardrun.links.rtl.designs import DESIGNS
from boardrun.links.rtl.simulator import Simulator, load_library
from boardrun.tensors.dimensions import dynamic_dimensions
from boardrun_agent.util.machine_code import COUNT_DOWN
from support.launches import launch

MODELS = {
    "Anomaly detection": "ad01_int8",
    "Keyword spotting": "kws_ref_model",
    "ResNet": "pretrainedResnet_quant",
    "Visual wake words": "vww_96_int8",
}
CORES = (*(f"qemu:cortex-m{n}" for n in (0, 3, 4, 7, 55)), "rtl:cv32e40p", "rtl:cv32e40p?wait_states=1", "rtl:ibex")


def run(device, path):
    """The result of a call on seeded inputs, and its seconds on this host."""
    (signature,) = declared_inputs(path).values()
    with device.load(path, dims=dict.fromkeys(dynamic_dimensions(signature), 1), verify=False) as model:
        (given,) = model.signature().inputs
        data = np.random.default_rng(0).integers(-128, 128, given.shape, np.int8)
        started = time.perf_counter()
        return model.run(data), time.perf_counter() - started


def bare_loop_speed(name):
    """Of the same simulator, with no agent and no launches between."""
    with Simulator(load_library(simulator_library(DESIGNS[name])), 32 << 10, wait_states=0) as core:
        started = time.perf_counter()
        return launch(core, COUNT_DOWN["riscv32"], 2_000_000).cycles / (time.perf_counter() - started)


def main(folder):
    counts, speeds = [], []
    for address in CORES:
        with boardrun.connect(address) as device:
            results, seconds = zip(*(run(device, Path(folder, f"{n}.tflite")) for n in MODELS.values()), strict=True)
        if "wait_states" not in address:
            counts.append([f"`{address}`", "instructions", *(f"{each.instructions:,}" for each in results)])
        if address.startswith("rtl:"):
            counts.append([f"`{address}`", "cycles", *(f"{each.cycles:,}" for each in results)])
        if (name := address.removeprefix("rtl:")) in DESIGNS:
            calls, bare = sum(each.cycles for each in results) / sum(seconds), bare_loop_speed(name)
            speeds.append([f"`{address}`", calls / 1e6, bare / 1e6, calls / bare])
    print_table(["Core", "Count", *MODELS], counts)
    print()
    print_table(["Core", "Million cycles a second, in those calls", "In a bare loop", "Ratio"], speeds)


if __name__ == "__main__":
    main(sys.argv[1])
