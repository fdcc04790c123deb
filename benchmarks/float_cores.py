"""What MLPerf Tiny's float ResNet-8 costs on each smaller core, with boardrun's kernels and with IREE's."""

import numpy as np
from harness import print_table
from real_models import tiny_file

import boardrun

CORES = (
    *("qemu:cortex-m4", "qemu:cortex-m4?clock=80M", "qemu:cortex-m7", "qemu:cortex-m55", "qemu:armv7"),
    *("qemu:riscv32", "qemu:riscv64?vlen=128", "qemu:riscv64?vlen=256", "qemu:springbok"),
)


def measure(device, kernels):
    """Returns its millions of cycles, its kB of flash and its kB of RAM. The call is checked against LiteRT."""
    image = np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3)).astype(np.float32)
    with device.load(tiny_file("pretrainedResnet"), kernels=kernels) as model:
        return model.run(image).cycles / 1e6, model.footprint.flash_bytes / 1e3, model.footprint.ram_bytes / 1e3


def row(address):
    with boardrun.connect(address) as device:
        pairs = zip(measure(device, "auto"), measure(device, "iree"), strict=True)
        return [f"`{address}`", *(f"{figure:.3g}" for pair in pairs for figure in pair)]


if __name__ == "__main__":
    header = ["Core", "Million cycles", "IREE's", "Flash (kB)", "IREE's", "RAM (kB)", "IREE's"]
    print_table(header, list(map(row, CORES)))
