"""Runs the kernels of many layers on a core, in one program. It serves the tests, and scripts that tune a back end:

# With tests/ on the path. One placement is enough for a count.
[outcome] = run_layers("cortex-m4", [Case("a name", layer, (image,))], PLACEMENTS[:1])
print(outcome.instructions, np.array_equal(outcome.output, run_layer(layer, image)))
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from boardrun.kernels.int8.backends.table import backend_for
from boardrun.kernels.int8.generator import c_flags, serves, translation_unit, write_kernel
from boardrun.kernels.int8.layers import Layer, input_shapes
from kernels.cores import CORES
from kernels.running import PLACEMENTS, Call, run_calls


@dataclass(frozen=True)
class Case:
    label: str
    layer: Layer
    inputs: tuple[np.ndarray, ...]


def run_layers(core_name, cases, placements=PLACEMENTS, most_workgroups=1):
    """Returns an Outcome for each case. It fails if the core's back end declines a layer, or a kernel misbehaves."""
    core = CORES[core_name]
    backend = backend_for(core.target)
    assert backend, f"{core_name} has no back end"
    layers = {case.layer: case.label for case in cases}
    declined = [label for layer, label in layers.items() if not serves(layer, backend)]
    assert not declined, f"{backend.name} declines {declined}"

    kernels = {layer: write_kernel(layer, backend, most_workgroups) for layer in layers}
    calls = [_call(case, kernels[case.layer]) for case in cases]
    outcomes = run_calls(core, translation_unit(kernels.values(), backend), c_flags(backend), calls, placements)
    return [
        replace(outcome, output=outcome.output.reshape(case.layer.output_shape))
        for case, outcome in zip(cases, outcomes, strict=True)
    ]


def _call(case, kernel):
    assert [each.size for each in case.inputs] == list(map(math.prod, input_shapes(case.layer))), case.label
    output_bytes = math.prod(case.layer.output_shape)
    label = f"{case.label} ({kernel.name})"
    return Call(
        label,
        kernel.name,
        case.inputs,
        kernel.constants,
        output_bytes,
        kernel.scratch_bytes,
        kernel.lead_bytes,
        kernel.workgroups,
    )
