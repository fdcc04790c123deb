"""How far sound models are from their frameworks, and whether that is ever taken for a fault.

Usage: verification.py [DEVICE]
"""

import itertools
import logging
import sys
import tempfile
from pathlib import Path

from harness import print_table
from real_models import mediapipe, minilm, tiny, tiny_file

import boardrun
from boardrun.tensors.tolerances import errors, tolerance_for
from boardrun.verification.evidence import Totals
from boardrun.verification.outputs_only import check_outputs
from boardrun.verification.reference import open_reference
from boardrun.verification.samples import seeded_samples

INPUTS = 20


def measure(device, title, path):
    """An input that does not drift passes both checks at once, so only the others are tried there."""
    model = device.load(path, verify=False)
    signature = model.signature()
    drifting = []
    differences = []
    mismatches = 0
    with open_reference(path, signature.name) as reference:
        whole = reference.graph.whole
        seeds = itertools.count()
        samples = (each for seed in seeds for each in seeded_samples(signature, reference.graph, {}, 1 << 30, seed))
        for sample in itertools.islice(samples, INPUTS):
            actual = model.run(*sample.inputs).outputs
            expected = reference.run(whole, sample.inputs)
            differences += map(difference, actual, expected)
            if any(map(drifts, actual, expected, reference.graph.leeways(whole))):
                drifting.append(sample)
                mismatches += bool(check_outputs(reference, signature, sample.inputs, actual).difference)
    failures = [found for sample in drifting if not (found := model.verify(*sample.inputs))]
    for found in failures:
        logging.warning("%s did not pass. First wrong layer: %s. %s", title, found.layer, found.note)
    largest = max(each.largest_error for each in differences)
    lowest = min(each.snr_db for each in differences)
    return title, f"{largest:.2g}", f"{lowest:.0f}", len(drifting), mismatches, len(failures)


def difference(actual, expected):
    totals = Totals("")
    totals.add(actual, expected)
    return totals.difference()


def drifts(actual, expected, leeway):
    return errors(actual, expected, *tolerance_for(expected, leeway)).any()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, boardrun.connect(*sys.argv[1:]) as connected:
        models = {f"{title}, int8": path for title, path in tiny().items()}
        models |= {"ResNet-8, float": tiny_file("pretrainedResnet"), **mediapipe(Path(scratch))}
        models |= {"MiniLM, float": minilm(), "MiniLM, quantized": minilm("model_quantized")}
        rows = [measure(connected, *each) for each in models.items()]
    figures = ["Largest error", "Lowest SNR (dB)", "Inputs that drift", "`MismatchError`", "Not passed by `verify`"]
    print_table(["Model", *figures], rows)
