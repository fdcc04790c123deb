"""Runs simple_mul and the audio tagger on an emulated core and on a core's RTL, and prints their counts together.

An emulator counts instructions. The RTL also knows how many cycles they take.
"""

import argparse
import sys

import audio_tagger
import common
import numpy as np
import simple_mul

import boardrun


def run_both(device: boardrun.Device) -> dict[str, tuple[boardrun.Result, bool]]:
    """Each model's result, and whether it is right."""
    weights, audio = audio_tagger.seeded_weights(), audio_tagger.seeded_audio()
    products, tags = simple_mul.multiply(device), audio_tagger.tag(device, weights, audio)
    error = np.abs(tags.outputs[0] - audio_tagger.numpy_scores(weights, audio)).max()
    return {
        "simple_mul": (products, np.array_equal(products.outputs[0], simple_mul.INDICES**2 / 8)),
        "audio tagger": (tags, error <= audio_tagger.TOLERANCE),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=["qemu:cortex-m3", "rtl:cv32e40p"], help="default: %(default)s")
    rows, are_all_right = [("model", "device", "outputs", "source", "instructions", "cycles")], True
    for address in parser.parse_args().devices:
        with common.connect(address) as device:
            for name, (result, is_right) in run_both(device).items():
                counts = ("-" if count is None else f"{count:,}" for count in (result.instructions, result.cycles))
                rows.append((name, address, "right" if is_right else "WRONG", result.cycle_source, *counts))
                are_all_right &= is_right
    for row in (rows[0], *sorted(rows[1:], key=lambda row: row[0])):
        print("{:13} {:15} {:8} {:10} {:>12} {:>12}".format(*row))
    sys.exit(0 if are_all_right else 1)


if __name__ == "__main__":
    main()
