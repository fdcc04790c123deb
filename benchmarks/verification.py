"""How far sound models are from their frameworks, and whether that is ever taken for a fault.

Usage: verification.py [-d DEVICE] [--inputs N] MODEL...
"""

import argparse
import itertools
import logging
from pathlib import Path

from harness import print_table

import boardrun
from boardrun.tensors.datasets import Sample
from boardrun.verification.reference import open_reference
from boardrun.verification.samples import seeded_samples
from boardrun.verification.tolerances import errors, tolerance_for
from boardrun.verification.verifying import describe_difference


def measure(device, path, count):
    model = device.load(path, verify=False)
    signature, drifting, alarms = model.signature(), 0, 0
    with open_reference(path, signature.name, None) as reference:
        whole = reference.graph.whole
        seeds = (seeded_samples(signature, reference.graph, {}, 1 << 30, seed) for seed in itertools.count())
        samples: list[Sample] = list(itertools.islice(itertools.chain.from_iterable(seeds), count))
        for sample in samples:
            actual = model.run(*sample.inputs).outputs
            pairs = zip(actual, reference.run(whole, sample.inputs), strict=True)
            drifting += any(errors(a, e, *tolerance_for(e, reference.graph.rounding(whole))).any() for a, e in pairs)
            alarms += bool(describe_difference(reference, signature, sample.inputs, actual))
    found = [model.verify(*sample.inputs) for sample in samples]
    outputs = [output for each in found for output in each.outputs]
    largest, lowest = max(each.largest_error for each in outputs), min(each.snr_db for each in outputs)
    for layer in {each.layer for each in found} - {None}:
        logging.warning("%s: %s is wrong", path.name, layer)
    return path.name, f"{largest:.2g}", f"{lowest:.0f}", drifting, alarms, sum(not each for each in found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("-d", "--device", default="local")
    parser.add_argument("--inputs", type=int, default=20)
    arguments, rows = parser.parse_args(), []
    with boardrun.connect(arguments.device) as connected:
        for file in arguments.models:
            try:
                rows.append(measure(connected, file, arguments.inputs))
            except boardrun.ModelError as error:
                logging.warning("%s", str(error)[:200])
    print_table(["Model", "Largest error", "Lowest SNR (dB)", "Inputs that drift", "Warnings", "Failed `verify`"], rows)
