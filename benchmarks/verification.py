"""How far sound models are from their frameworks, and whether that is ever taken for a fault.

Usage: verification.py [DEVICE]
"""

import itertools
import logging
import sys
import tempfile
from pathlib import Path

from boardrun.verification.tolerances import errors, tolerance_for
from harness import print_table
from real_models import mediapipe, minilm, tiny, tiny_file

import boardrun
from boardrun.verification.reference import open_reference
from boardrun.verification.samples import seeded_samples
from boardrun.verification.verifying import Totals, describe_difference

INPUTS = 20


def measure(device, title, path):
    """An input that does not drift passes `verify` at once, so only the others are tried there."""
    model = device.load(path, verify=False)
    signature, drifting, warnings, differences = model.signature(), [], 0, []
    with open_reference(path, signature.name, None) as reference:
        whole, seeds = reference.graph.whole, itertools.count()
        samples = (each for seed in seeds for each in seeded_samples(signature, reference.graph, {}, 1 << 30, seed))
        for sample in itertools.islice(samples, INPUTS):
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
        logging.warning("%s: the first wrong layer is %s", title, layer)
    largest, lowest = max(each.largest_error for each in differences), min(each.snr_db for each in differences)
    return title, f"{largest:.2g}", f"{lowest:.0f}", len(drifting), warnings, len(failures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, boardrun.connect(*sys.argv[1:]) as connected:
        models = {f"{title}, int8": path for title, path in tiny().items()}
        models |= {"ResNet-8, float": tiny_file("pretrainedResnet"), **mediapipe(Path(scratch))}
        models |= {"MiniLM, float": minilm(), "MiniLM, quantized": minilm("model_quantized")}
        rows = [measure(connected, *each) for each in models.items()]
    print_table(["Model", "Largest error", "Lowest SNR (dB)", "Inputs that drift", "Warnings", "Failed `verify`"], rows)
