"""How many of ONNX's own node tests are right, beside onnxruntime.

Usage: node_tests.py [DEVICE...]
"""

import logging
import sys
from collections import Counter
from dataclasses import replace

import onnxruntime
from harness import print_table

import boardrun
from sweep.cases import difference
from sweep.onnx_standard import is_random, standard_cases
from sweep.running import Verdict, false_alarms, run_cases


def in_onnxruntime(case):
    try:
        session = onnxruntime.InferenceSession(case.model)
        names = [each.name for each in session.get_inputs()]
        found = [(session.run(None, dict(zip(names, inputs, strict=False))), wanted) for inputs, wanted in case.calls]
    except Exception as error:  # it has a class for each status
        return Verdict("refused", str(error))
    return Verdict("wrong" if any(differs(case, *pair) for pair in found) else "right")


def differs(case, actual, expected):
    """Only onnxruntime returns sequences, optional values and strings."""
    if actual is None or expected is None:
        return actual is not expected
    if isinstance(expected, list):
        return len(actual) != len(expected) or any(differs(case, *pair) for pair in zip(actual, expected, strict=True))
    if expected.dtype.kind in "OU":
        return actual.tolist() != expected.tolist()
    actual = actual.view(expected.dtype) if "float8" in expected.dtype.name and actual.itemsize == 1 else actual
    return difference(replace(case, steps=[False]), [actual], [expected])


def row(title, verdicts, alarms=""):
    kinds = Counter("random" if is_random(case) else verdicts[case.name].kind for case in standard_cases())
    for case in standard_cases():
        if verdicts[case.name].kind == "wrong" and not is_random(case):
            logging.warning("%s is wrong on %s. %s", case.name, title, verdicts[case.name].message)
    return (
        title,
        f"{kinds['right']} ({kinds['right'] / kinds.total():.0%})",
        kinds["wrong"],
        kinds["refused"],
        kinds["random"],
        alarms,
    )


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    rows = [
        row(f"onnxruntime {onnxruntime.__version__}", {case.name: in_onnxruntime(case) for case in standard_cases()})
    ]
    for address in sys.argv[1:] or ["local"]:
        with boardrun.connect(address) as device:
            verdicts = run_cases(device, standard_cases())
        alarms = false_alarms(standard_cases(), verdicts)
        for name, alarm in alarms.items():
            logging.warning("%s raises a false alarm on %s: %s", name, address, alarm)
        rows.append(row(f"boardrun on `{address}`", verdicts, len(alarms)))
    print_table(["Runtime", "Right", "Wrong", "Refused", "Random", "False alarms"], rows)
