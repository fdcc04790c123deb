"""How far sound models are from their frameworks, and whether that is ever taken for a fault.

Usage: verification.py [-d DEVICE] [--inputs N] [--dims NAME=SIZE]... MODEL...
"""

import argparse
import itertools
import logging
from pathlib import Path

from harness import print_table

import boardrun
from boardrun.tensors.seeded import dynamic_dimensions
from boardrun.verification.reference import open_reference
from boardrun.verification.samples import seeded_samples
from boardrun.verification.tolerances import errors, tolerance_for
from boardrun.verification.verifying import Totals, describe_difference


def measure(device, path, count, dims):
    """An input that does not drift passes `verify` at once, so only the others are tried there."""
    model = device.load(path, verify=False)
    signature, drifting, warnings, differences = model.signature(), [], 0, []
    dims = {name: size for name, size in dims.items() if name in dynamic_dimensions(signature)}
    with open_reference(path, signature.name, None) as reference:
        whole, seeds = reference.graph.whole, itertools.count()
        samples = (each for seed in seeds for each in seeded_samples(signature, reference.graph, dims, 1 << 30, seed))
        for sample in itertools.islice(samples, count):
            actual, roundings = model.run(*sample.inputs).outputs, reference.graph.output_roundings(whole)
            pairs = list(zip(actual, reference.run(whole, sample.inputs), strict=True))
            for pair in pairs:
                (total := Totals("")).add(*pair)
                differences.append(total.difference())
            if any(errors(a, e, *tolerance_for(e, r)).any() for (a, e), r in zip(pairs, roundings, strict=True)):
                drifting.append(sample)
                warnings += bool(describe_difference(reference, signature, sample.inputs, actual))
    failures = [found for sample in drifting if not (found := model.verify(*sample.inputs))]
    for layer in {found.layer for found in failures}:
        logging.warning("%s: the first wrong layer is %s", path.name, layer)
    largest, lowest = max(each.largest_error for each in differences), min(each.snr_db for each in differences)
    return path.name, f"{largest:.2g}", f"{lowest:.0f}", len(drifting), warnings, len(failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("-d", "--device", default="local")
    parser.add_argument("--inputs", type=int, default=20)
    parser.add_argument("--dims", action="append", default=[])
    arguments, rows = parser.parse_args(), []
    sizes = {name: int(size) for name, size in (text.split("=") for text in arguments.dims)}
    with boardrun.connect(arguments.device) as connected:
        for file in arguments.models:
            try:
                rows.append(measure(connected, file, arguments.inputs, sizes))
                logging.warning("%s", rows[-1])
            except boardrun.ModelError as error:
                logging.warning("%s", str(error)[:200])
    print_table(["Model", "Largest error", "Lowest SNR (dB)", "Inputs that drift", "Warnings", "Failed `verify`"], rows)
