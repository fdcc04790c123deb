"""Multiplies 1024 floats on a device: i/4 times i/2 is exactly i*i/8."""

import sys
from pathlib import Path

import common
import numpy as np

import boardrun

INDICES = np.arange(1024, dtype=np.float32)


def multiply(device: boardrun.Device) -> boardrun.Result:
    model = device.load(Path(__file__).with_suffix(".mlir"))
    return model.run(INDICES / 4, INDICES / 2)


def main() -> None:
    arguments = common.argument_parser(__doc__).parse_args()
    with common.connect(arguments.device) as device:
        result = multiply(device)
    exact = np.count_nonzero(result.outputs[0] == INDICES * INDICES / 8)
    print(f"{exact} of {len(INDICES)} products are exact, in {common.counts(result)}.")
    common.print_count_labels(result)
    sys.exit(0 if exact == len(INDICES) else 1)


if __name__ == "__main__":
    main()
