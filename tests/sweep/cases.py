"""All cases of a seed, and the verdict on one."""

import re

import numpy as np

from boardrun.tensors.tolerances import Leeway, errors, tolerance_for
from sweep import (  # noqa: F401
    onnx_branches,
    onnx_elementwise,
    onnx_layout,
    onnx_ml,
    onnx_models,
    onnx_networks,
    onnx_quantized,
    onnx_short_windows,
    tflite_control,
    tflite_models,
    tflite_networks,
    tflite_plain,
    tflite_stablehlo,
)

FORMATS = {".onnx": onnx_models, ".tflite": tflite_models}
LAST_PLACE = {"float16": 2**-9, "bfloat16": 2**-6}  # two units of it, as a share of the number


def recipes(pattern=""):
    """For each name that matches, such as "onnx Pad pad uint8 7", the arguments of `make_case`."""
    found = {}
    for suffix, format_ in FORMATS.items():
        for family in format_.FAMILIES:
            for index in range(family.count * len(family.types)):
                type_ = family.types[index // family.count]
                name = f"{suffix[1:]} {family.operator} {family.make.__name__} {type_} {index}"
                found[name] = format_, family, type_, index
    return {name: recipe for name, recipe in found.items() if re.search(pattern, name)}


def make_cases(seed, pattern=""):
    """Those that the reference runs."""
    made = (format_.make_case(seed, *rest, name) for name, (format_, *rest) in recipes(pattern).items())
    return [case for case in made if case]


def difference(case, actual, expected):
    """In words, or "" if the outputs are right."""
    for place, (found, wanted, has_steps) in enumerate(zip(actual, expected, case.steps, strict=True)):
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            return f"output {place} is {found.dtype}{list(found.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        atol, rtol = tolerance_for(wanted, Leeway(is_quantized=has_steps, is_approximated=True))
        if case.tolerance:  # no finer than the dtype itself
            atol, rtol = case.tolerance[0], max(case.tolerance[1], LAST_PLACE.get(wanted.dtype.name, 0))
        if case.slack:
            atol = max(atol, case.slack * max(np.abs(wanted.astype(float)).max(), 3))
        if (off := errors(found, wanted, atol, rtol).reshape(-1)).any():
            worst = np.argsort(-off)[: min(3, np.count_nonzero(off))]
            pairs = ", ".join(f"[{at}] is {found.flat[at]!s}, not {wanted.flat[at]!s}" for at in worst)
            return f"{np.count_nonzero(off)} of {off.size} in output {place}: {pairs}"
    return ""
