"""Running one case of a suite on one board."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from boardrun.client.device import Device
from boardrun.client.measurements import describe_conditions
from boardrun.client.model import Model
from boardrun.lab.suite_file import CaseSpec, Suite
from boardrun.results.benchmark import Benchmark, Sample
from boardrun.results.results_file import Case
from boardrun.tensors import reading
from boardrun.tensors.arrays import Array, type_of
from boardrun.tensors.compare import Tolerance, compare_outputs, describe_mismatch
from boardrun.tensors.seeded import seeded_inputs
from boardrun_proto.errors import CrashError, DeadlineError


@contextmanager
def _loaded(suite: Suite, spec: CaseSpec, device: Device) -> Iterator[tuple[Model, list[Array]]]:
    """Each case has a model of its own, so that no global carries over."""
    with device.load(
        suite.locate(spec.model),
        signature=suite.locate(spec.signature) if spec.signature else None,
        parameters={scope: suite.locate(name) for scope, name in spec.parameters.items()},
        threads=spec.threads,
        compile_flags=spec.compile_flags,
        check_target=spec.check_target,
    ) as model:
        signature, most = model.signature(spec.function), device.info.limits["max_tensor_bytes"]
        if spec.inputs is None:
            yield model, seeded_inputs(signature, spec.dims, most)
        else:
            yield model, reading.read_inputs(spec.inputs, signature, most, cast=spec.cast, folder=suite.path.parent)


def reference_outputs(suite: Suite, spec: CaseSpec, device: Device) -> list[Array]:
    with _loaded(suite, spec, device) as (model, inputs):
        return model.run(*inputs, function=spec.function, timeout=spec.timeout).outputs


def run_case(suite: Suite, spec: CaseSpec, device: Device, reference: Sequence[Array] | None) -> Case:
    """Returns a case that passed or failed, and has yet to be given its device. Anything else is an exception."""
    started, function, benchmark = time.monotonic(), spec.function or "", None
    try:
        with _loaded(suite, spec, device) as (model, inputs):
            signature, most = model.signature(spec.function), device.info.limits["max_tensor_bytes"]
            function, expected = signature.name, list[Array | None](reference) if reference is not None else None
            if spec.expected_outputs is not None:
                expected = reading.read_expected_outputs(
                    spec.expected_outputs, signature, most, cast=spec.cast, folder=suite.path.parent
                )
            result = model.run(*inputs, function=function, timeout=spec.timeout)
            tolerance = Tolerance(spec.atol, spec.rtol)
            mismatches = [] if expected is None else compare_outputs(result.outputs, expected, tolerance)
            has_passed, message = not mismatches, "\n".join(describe_mismatch(each, signature) for each in mismatches)
            if has_passed and all(wanted is None for wanted in expected or ()):
                message = "it ran, but no output was checked"
            if spec.benchmark and has_passed:
                options = spec.benchmark.model_dump()
                benchmark = model.benchmark(*inputs, function=function, timeout=spec.timeout, **options)
            else:
                sample = Sample(result.cycles, result.instructions, result.usecs)
                labels = result.cycle_source, result.cycle_scope, result.cycle_note
                conditions = describe_conditions(model._origin, map(type_of, inputs))
                benchmark = Benchmark(function, (sample,), *labels, conditions, first_call_usecs=result.usecs)
    except (CrashError, DeadlineError) as error:
        has_passed, message = False, str(error)
    seconds = time.monotonic() - started
    return Case(spec.name, function, "", benchmark, "passed" if has_passed else "failed", message, seconds=seconds)
